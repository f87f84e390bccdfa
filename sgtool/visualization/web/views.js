// The graphs, and their views. A view is { graph, tags, objects, relations, matchedParts }: what the sliders
// leave of a graph, and the parts of it that the query matched.

const { parseQuery, splitClauses, getCompletions } = createQueryEngine(JSON.parse(select("script.language").textContent));
const graphs = selectAll("script.graph-data").map(parseGraph);

function parseGraph(element) {
  const graph = JSON.parse(element.textContent);
  graph.mediaElement = element.nextElementSibling;
  graph.objects.forEach((object, index) => (object.part = `o${index}`));
  graph.relations = graph.relations.map(([subjectIndex, predicate, objectIndex, score, mark], index) => ({
    subject: graph.objects[subjectIndex],
    predicate,
    object: graph.objects[objectIndex],
    score,
    mark,
    part: `r${index}`,
  }));
  for (const relation of graph.relations) relation.triplet = formatTriplet(relation, "label");
  return graph;
}

const isPredicted = ({ mark }) => mark !== "missed";

/** Apply the minimum scores of `relations` and `objects`, then `top`, as `SceneGraph.filter` does. */
function createView(graph, limits) {
  const view = { graph, tags: graph.tags, objects: graph.objects, relations: graph.relations, matchedParts: new Set() };
  if (!(limits.relations || limits.objects || limits.top)) return view;
  // A missing limit parses as NaN, for which every comparison is false.
  const [minRelationScore, minObjectScore, top] = [limits.relations, limits.objects, limits.top].map(parseFloat);
  const passes = ({ score }, minScore) => score === null || !(score < minScore);
  const isObjectVisible = (object) => passes(object, minObjectScore);
  const relations = graph.relations
    .filter((relation) => passes(relation, minRelationScore) && [relation.subject, relation.object].every(isObjectVisible))
    .filter((relation, index) => !(index >= top && isPredicted(relation))); // missed relations come last
  return { ...view, objects: graph.objects.filter(isObjectVisible), relations };
}

/** Return the views that match a parsed query, each with the parts of its first match. */
function filterByQuery(views, query) {
  return views.map((view) => ({ ...view, matchedParts: query.match(view) })).filter(({ matchedParts }) => matchedParts);
}

/** Return `view` with the parts of all matches of the query `text`. */
function addAllMatches(view, text = "") {
  return { ...view, matchedParts: parseQuery(text).match(view, true) ?? view.matchedParts };
}

const getFileName = (path) => path.replace(/.*[/\\]/, "");

/** Return the views whose file name, or path if `text` is one, contains the whole words of `text`. */
function filterByFileName(views, text) {
  function normalize(name) {
    const words = name.toLowerCase().split(/[^\p{L}\p{N}]+/u).filter(Boolean);
    return ` ${words.join(" ")} `.replace(/ 0+(?=\d)/g, " "); // 42 matches 0042
  }
  const isPath = /[/\\]/.test(text);
  const key = normalize(text);
  return views.filter(({ graph }) => normalize(isPath ? graph.title : getFileName(graph.title)).includes(key));
}
