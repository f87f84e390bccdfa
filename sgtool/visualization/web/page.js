// The state, the header's controls and the entry point. All that is displayed follows from the URL fragment,
// so reloading, Back and shared links work.

const NO_LIMITS = { relations: undefined, objects: undefined, top: undefined };
const FILTER_FIELDS = ["q", ...Object.keys(NO_LIMITS)];

/**
 * The fields of the fragment, as strings: `q` (the query), `relations` and `objects` (minimum scores), `top`
 * (relations per photo), `photo` (the open graph's key), `lit` (the selected part) and `labels` ("off").
 */
let state = {};

const sliders = [createScoreSlider("relations", "Relations"), createScoreSlider("objects", "Objects"), createTopSlider()];

function formatFragment(fields) {
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

function renderState(nextState) {
  const needsFiltering = !matchedViews.length || FILTER_FIELDS.some((field) => nextState[field] !== state[field]);
  state = nextState;
  renderHeader();
  if (needsFiltering) renderGrid();
  renderViewer();
}

function renderLocation() {
  renderState(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
}

/** Apply `changes` as a new history entry. Consecutive calls with one `mergeKey`, as in typing, share an entry. */
function navigate(changes, mergeKey = null) {
  renderState({ ...state, ...changes });
  const method = mergeKey && mergeKey === history.state ? "replaceState" : "pushState";
  history[method](mergeKey, "", formatFragment(state));
  if ("q" in changes) scrollTo(0, 0);
}

/** Apply `changes` to the current history entry. */
function replaceState(changes) {
  renderState({ ...state, ...changes });
  history.replaceState(history.state, "", formatFragment(state));
}

// A slider converts between the position of its input element and the `field` of the state, which is undefined
// when the slider sets no limit.

/** The positions are the scores that occur in the graphs, which suits any scale. */
function createScoreSlider(field, name) {
  const distinctScores = new Set(graphs.flatMap((graph) => graph[field].map(({ score }) => score)));
  distinctScores.delete(null);
  const scores = Float64Array.from(distinctScores).sort();
  return {
    field,
    positionCount: scores.length,
    toValue: (position) => (position ? `${scores[position]}` : undefined),
    toPosition: (value) => scores.findLastIndex((score) => score < parseFloat(value)) + 1,
    formatValue: (value) => value ?? scores[0],
    describeLimit: (value) => `${name} ≥ ${value}`,
  };
}

function createTopSlider() {
  const maxCount = Math.max(...graphs.map(({ relations }) => relations.filter(isPredicted).length));
  return {
    field: "top",
    positionCount: maxCount,
    toValue: (position) => (position + 1 < maxCount ? `${position + 1}` : undefined),
    toPosition: (value) => (value ?? maxCount) - 1,
    formatValue: (value) => value ?? "all",
    describeLimit: (value) => `Top ${value}`,
  };
}

function describeLimits() {
  return sliders
    .filter(({ field }) => state[field])
    .map(({ field, describeLimit }) => describeLimit(state[field]))
    .join(" · ");
}

function initializeHeader() {
  addListener("#q", "input", ({ target }) => navigate({ q: target.value, ...CLOSED_VIEWER }, "typing"));
  addListener("#q", "change", () => history.state === "typing" && history.replaceState(null, ""));
  // On keydown, the tile would receive the rest of the Enter key press.
  addListener("#q", "keyup", ({ key, isComposing }) => key === "Enter" && !isComposing && focusFirstTile());

  for (const { field, positionCount, toValue } of sliders) {
    const input = select(`#${field}`);
    const getChanges = () => ({ [field]: toValue(input.valueAsNumber) });
    input.max = positionCount - 1;
    input.parentNode.hidden = positionCount < 2;
    input.oninput = () => renderState({ ...state, ...getChanges() }); // browsers rate-limit history updates
    input.onchange = () => navigate(getChanges(), field);
  }

  // On a narrow screen, the sliders are in a panel that any other interaction closes.
  const toggle = select("#scores");
  toggle.hidden = sliders.every(({ positionCount }) => positionCount < 2);
  toggle.onclick = () => (toggle.ariaExpanded = toggle.ariaExpanded === "false");
  addEventListener("click", ({ target }) => target.closest("#scores, #sliders") || (toggle.ariaExpanded = false));
  addListener("header", "keydown", (event) => {
    if (event.key !== "Escape" || toggle.ariaExpanded === "false") return;
    toggle.ariaExpanded = false;
    toggle.focus();
    event.stopPropagation();
  });
  addListener("#limits", "click", () => navigate(NO_LIMITS));
}

function renderHeader() {
  const text = state.q ?? "";
  if (select("#q").value !== text) select("#q").value = text; // an assignment would move the caret
  for (const { field, toPosition, formatValue } of sliders) {
    const input = select(`#${field}`);
    input.value = toPosition(state[field]);
    input.ariaValueText = input.previousElementSibling.textContent = formatValue(state[field]);
  }
  select("#limits").hidden = !describeLimits();
  select("#limits span").textContent = describeLimits();
}

initializeHeader();
initializeGrid();
initializeViewer();
addEventListener("popstate", renderLocation);
renderLocation();
