// The viewer, which shows one card on top of the grid, and the print layout.

const CLOSED_VIEWER = { photo: undefined, lit: undefined };

let openCard = null;
let hoveredPart;

const getPart = (element) => element?.closest("[data-part]")?.dataset.part;
const getOpenGraph = () => (graphs.length === 1 ? graphs[0] : graphs.find(({ key }) => key === state.photo));

function initializeViewer() {
  for (const selector of ["#close", "#previous", "#next"]) select(selector).hidden = graphs.length === 1;
  addListener("#close", "click", closeViewer);
  addListener("#previous", "click", () => openNeighbor(-1));
  addListener("#next", "click", () => openNeighbor(1));
  addListener("#show-labels", "click", () => replaceState({ labels: state.labels === "off" ? undefined : "off" }));
  addListener("#fit", "click", ({ target }) => (target.ariaPressed = target.ariaPressed === "false"));

  addListener("#card", "click", ({ target }) => toggleSelection(target));
  // A touch has no pointerleave that would end the hover.
  addListener("#card", "pointermove", ({ target, pointerType }) => pointerType === "mouse" && setHover(target));
  addListener("#card", "pointerleave", () => setHover(null));
  addListener("#card", "focusin", ({ target }) => target.matches(":focus-visible") && setHover(target));
  addListener("#card", "focusout", () => setHover(null));
  addListener("body", "keydown", handleViewerKey);

  new ResizeObserver(updateCardLayout).observe(select("#card"));
  addEventListener("beforeprint", renderPrintLayout);
  addEventListener("afterprint", () => select("#print-layout").replaceChildren());
}

function renderViewer() {
  const graph = getOpenGraph();
  select("#viewer").hidden = !graph;
  document.documentElement.classList.toggle("viewing", Boolean(graph));
  document.documentElement.classList.toggle("labels-off", state.labels === "off");
  document.title = graph?.title || "Scene graphs";
  select("#link-error").textContent = state.photo && !graph ? `This page has no photo “${state.photo}”.` : "";
  if (graph !== openCard?.graph) replaceCard(graph);
  if (!graph) return;

  const index = findViewIndex(graph);
  const position = graphs.length > 1 && index >= 0 ? `${index + 1} of ${matchedViews.length}` : "";
  select("#position").textContent = position;
  select("#query-error").textContent = index < 0 ? parseQuery(state.q ?? "").error || "This photo does not match the filter." : "";
  select("#previous").ariaDisabled = !matchedViews[index - 1];
  select("#next").ariaDisabled = !matchedViews[index + 1];
  Object.assign(select("#show-labels"), { hidden: !graph.labeledIndices.length, ariaPressed: state.labels !== "off" });
  applyView(openCard, addAllMatches(createView(graph, state), state.q));
  highlightPart(openCard, state.lit, hoveredPart);
  updateCardLayout();
}

/** Show the card of `graph`, or none, and move the focus unless it is on a control that stays visible. */
function replaceCard(graph) {
  const previousGraph = openCard?.graph;
  openCard = graph ? createCard(graph) : null;
  hoveredPart = undefined;
  select("#card").replaceChildren(openCard ?? "");
  const focused = document.activeElement;
  if (focused.matches("input") || (graph && focused.matches("nav button:not(#fit, #show-labels)"))) return;
  (graph ? select("#viewer") : previousGraph.tile).focus({ preventScroll: true });
}

function updateCardLayout() {
  if (!openCard) return;
  positionBoxLabels([openCard]);
  const { scrollWidth, clientWidth, scrollHeight, clientHeight } = select(".graph", openCard);
  const isOverflowing = scrollWidth > clientWidth || scrollHeight > clientHeight;
  select("#fit").hidden = select("#fit").ariaPressed === "false" && !isOverflowing;
}

function closeViewer() {
  const { tile } = openCard.graph;
  navigate(CLOSED_VIEWER);
  revealTile(tile); // after a direct link, the grid is still scrolled to the top
}

function openNeighbor(offset) {
  const graph = matchedViews[findViewIndex(openCard.graph) + offset]?.graph;
  if (!graph) return;
  navigate({ photo: graph.key, lit: undefined }, "photo");
  graph.tile.scrollIntoView({ block: "nearest" });
}

/** Select the part that `element` draws. The selected part, or an element outside any part, deselects. */
function toggleSelection(element) {
  const part = getPart(element);
  hoveredPart = undefined;
  replaceState({ lit: part === state.lit ? undefined : part });
  if (element.matches(PHOTO_PARTS)) {
    select(`.node.${part}`, openCard).scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

function setHover(element) {
  hoveredPart = getPart(element);
  if (openCard) highlightPart(openCard, state.lit, hoveredPart);
}

function handleViewerKey(event) {
  const { key, target } = event;
  if (!openCard || target.matches("input") || hasModifier(event)) return;
  if (key === "Escape" && state.lit) toggleSelection(openCard);
  else if (key === "Escape" && graphs.length > 1) closeViewer();
  else if (key === "ArrowLeft") openNeighbor(-1);
  else if (key === "ArrowRight") openNeighbor(1);
  else if ((key === "Enter" || key === " ") && target.matches(".node")) toggleSelection(target);
  else return;
  event.preventDefault();
}

/** Create a card for the open photo, or for each photo that passes the filter. */
function renderPrintLayout() {
  const views = openCard ? [createView(openCard.graph, state)] : matchedViews;
  const cards = views.map((view) => {
    const card = createCard(view.graph);
    applyView(card, addAllMatches(view, state.q));
    return card;
  });
  select("#print-layout").replaceChildren(...cards);
  positionBoxLabels(cards);
}
