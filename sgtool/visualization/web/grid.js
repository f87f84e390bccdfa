// The grid of tiles, its status line and its facets.

const MAX_FACETS = 12;
const MAX_TRIED_COMPLETIONS = 50;
const MAX_COMPLETIONS = 6;
const THUMBNAIL_PRELOAD_MARGIN = "600px";
const FACET_SECTIONS = {
  "#scenes": (view) => view.tags,
  "#labels": (view) => view.objects.map(({ label }) => label),
  "#triplets": (view) => view.relations.map(({ triplet }) => triplet),
};

let matchedViews = []; // the views that pass the filter, in the order of the grid

const formatNumber = (number) => number.toLocaleString("en");
const findViewIndex = (graph) => matchedViews.findIndex((view) => view.graph === graph);
const focusFirstTile = () => matchedViews[0]?.graph.tile.focus();

/** Create the tiles. Each has its final size at once, and loads its thumbnail near the viewport. */
function initializeGrid() {
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) {
        loadThumbnail(target);
        observer.unobserve(target);
      }
    },
    { rootMargin: THUMBNAIL_PRELOAD_MARGIN },
  );
  for (const graph of graphs) {
    graph.tile = Object.assign(cloneTemplate(".tile"), { graph, href: formatFragment({ photo: graph.key }) });
    graph.caption = select("b", graph.tile).appendChild(new Text());
    select("small", graph.tile).textContent = [graph.note, getFileName(graph.title)].filter(Boolean).join(" · ");
    observer.observe(graph.tile);
  }
  select("#grid").append(...graphs.map(({ tile }) => tile));

  addListener("#grid", "click", (event) => {
    const tile = event.target.closest(".tile");
    if (!tile || event.ctrlKey || event.metaKey || event.shiftKey) return; // those open another tab
    event.preventDefault();
    navigate({ photo: tile.graph.key }, "photo");
  });
  addListener("#grid", "keydown", handleGridKey);
  addListener("#skip", "click", (event) => {
    event.preventDefault(); // the fragment holds the state
    (matchedViews[0]?.graph.tile ?? select("#no-results button")).focus();
  });
  addListener("#no-results > button", "click", () => navigate({ q: "", ...NO_LIMITS }));
}

function loadThumbnail(tile) {
  const { imageUrl, svg } = parseMedia(tile.graph);
  const thumbnail = select(".thumbnail", tile);
  const src = imageUrl ?? `data:image/svg+xml,${encodeURIComponent(svg)}`;
  thumbnail.append(Object.assign(new Image(), { src, alt: "", className: imageUrl ? "" : "diagram" }));
  if (tile.graph.imageError) thumbnail.append(createElement("span", "notice", "No photo"));
}

function handleGridKey(event) {
  if (hasModifier(event)) return;
  const index = findViewIndex(event.target.graph);
  const lastIndex = matchedViews.length - 1;
  const columnCount = getComputedStyle(select("#grid")).gridTemplateColumns.split(" ").length;
  const isInLastRow = Math.floor(index / columnCount) === Math.floor(lastIndex / columnCount);
  const targetIndex = {
    ArrowLeft: index - 1,
    ArrowRight: index + 1,
    ArrowUp: index - columnCount,
    ArrowDown: isInLastRow ? index : Math.min(index + columnCount, lastIndex),
    Home: 0,
    End: lastIndex,
  }[event.key];
  if (targetIndex === undefined) return;
  event.preventDefault();
  if (matchedViews[targetIndex]) revealTile(matchedViews[targetIndex].graph.tile);
}

function revealTile(tile) {
  tile.focus({ preventScroll: true });
  tile.scrollIntoView({ block: "nearest" });
}

/** Filter the graphs by `state`, and update `matchedViews` and the grid. */
function renderGrid() {
  const text = state.q ?? "";
  const query = parseQuery(text);
  const views = graphs.map((graph) => createView(graph, state));
  const queryMatches = filterByQuery(views, query);
  const mayBeFileName = !queryMatches.length && (query.missingWords.length || query.error);
  const fileNameMatches = mayBeFileName ? filterByFileName(views, text) : [];
  matchedViews = fileNameMatches.length ? fileNameMatches : queryMatches;

  const matchedGraphs = new Set(matchedViews.map(({ graph }) => graph));
  for (const graph of graphs) graph.tile.toggleAttribute("hidden", !matchedGraphs.has(graph));
  for (const view of matchedViews) {
    const caption = formatTileCaption(view);
    if (view.graph.caption.data !== caption) view.graph.caption.data = caption; // an assignment invalidates the layout
  }

  const total = `${formatNumber(graphs.length)} photo${graphs.length === 1 ? "" : "s"}`;
  select("#count").textContent = text.trim() ? `${formatNumber(matchedViews.length)} of ${total}` : total;
  const interpretation = fileNameMatches.length
    ? [`named “${text.trim()}”`]
    : [query.text, ...query.synonyms, matchedViews.length && formatMissingWords(query)];
  select("#interpretation").textContent = interpretation.filter(Boolean).join(" · ");

  for (const [selector, getPhrases] of Object.entries(FACET_SECTIONS)) {
    renderFacets(select(selector), getPhrases, queryMatches);
  }
  select("#no-results").hidden = matchedViews.length > 0;
  if (!matchedViews.length) renderNoResults(views, text, query);
}

/** Return the first matched relation, or else the matched objects, or else the tags. */
function formatTileCaption({ tags, objects, relations, matchedParts }) {
  const isRelevant = ({ part }) => !matchedParts.size || matchedParts.has(part);
  const relation = relations.find(isRelevant);
  if (relation) return relation.triplet;
  const names = objects.filter(isRelevant).map((object) => (matchedParts.size ? object.name : object.label));
  return [...new Set(names)].join(", ") || tags.join(", ") || "no objects";
}

function formatMissingWords(query) {
  return query.missingWords.map((word) => `No graph has “${word}”.`).join(" ");
}

function renderNoResults(views, text, query) {
  const qualifier = describeLimits() ? " within the limits of the sliders" : "";
  select("#no-results h2").textContent = query.error ? "This query is not understood" : "No photo matches";
  select("#no-results p").textContent = query.error || formatMissingWords(query) || `No graph has all of that${qualifier}.`;
  const completions = getCompletions(text)
    .slice(0, MAX_TRIED_COMPLETIONS)
    .filter((completion) => views.some(parseQuery(completion).test));
  const suggestions = [...new Set([...completions.slice(0, MAX_COMPLETIONS), query.suggestion].filter(Boolean))];
  select("#no-results div").replaceChildren(...suggestions.map((q) => createButton(q, () => navigate({ q }))));
}

/** Return the most frequent phrases of `views`, each with the query that a click runs and its result count. */
function computeFacets(getPhrases, views) {
  const frequencies = new Map();
  for (const view of views) {
    for (const phrase of new Set(getPhrases(view))) frequencies.set(phrase, (frequencies.get(phrase) ?? 0) + 1);
  }
  const clauses = splitClauses(state.q ?? "");
  const normalizedClauses = clauses.map((clause) => parseQuery(clause).text);
  return [...frequencies]
    .sort((a, b) => b[1] - a[1])
    .slice(0, MAX_FACETS)
    .map(([phrase]) => {
      const clauseIndex = clauses.length ? normalizedClauses.indexOf(parseQuery(phrase).text) : -1;
      const isActive = clauseIndex >= 0;
      const q = (isActive ? clauses.toSpliced(clauseIndex, 1) : [...clauses, phrase]).join(", ");
      return { phrase, isActive, q, count: isActive ? views.length : views.filter(parseQuery(q).test).length };
    })
    .filter(({ count }) => count > 0)
    .sort((a, b) => b.count - a.count);
}

function renderFacets(section, getPhrases, views) {
  const list = select("div", section);
  const buttons = computeFacets(getPhrases, views).map(({ phrase, isActive, q, count }) => {
    const button = createButton(phrase, () => {
      navigate({ q });
      selectAll("button", list).find(({ title }) => title === phrase)?.focus(); // this button's replacement
    });
    button.append(createElement("small", "", formatNumber(count)));
    return Object.assign(button, { title: phrase, ariaPressed: isActive });
  });
  list.replaceChildren(...buttons);
  section.hidden = !buttons.length;
}
