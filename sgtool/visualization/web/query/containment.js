// Finding a compiled query in a view by backtracking. The page needs only full hits, so it has no solver.

const MAX_SEARCH_STEPS = 20000; // per graph, so that no query can freeze the page

/** Returns a test that rejects most views without allocating: each triplet and label of a query must occur. */
const getPrefilter = memoize(({ nodes, edges }) => {
  const objectTests = nodes.map(({ label }) => getObjectTest(label));
  const relationTests = edges.map(({ subject, predicate, target }) => {
    const [isSubject, isTarget] = [subject.label, target.label].map(getObjectTest);
    const [matchesForward, matchesInverse] = [predicate, invertTerm(predicate)].map(getRelationTest);
    return (relation) => (
      (matchesForward(relation) && isSubject(relation.subject) && isTarget(relation.object))
      || (matchesInverse(relation) && isSubject(relation.object) && isTarget(relation.subject))
    );
  });
  return ({ objects, relations }) => {
    for (const test of relationTests) if (!relations.some(test)) return false;
    for (const test of objectTests) if (!objects.some(test)) return false;
    return true;
  };
});

/**
 * Calls `visit(assignment, listRelations)` for each match of a query in `view` until it returns true, and returns whether
 * it did. `assignment` maps each node to its object, and `listRelations()` returns the relations that the edges map to.
 */
function visitMatches({ nodes, edges, constraints }, view, visit) {
  if (!constraints.every((noun) => satisfiesCount(noun, view))) return false;
  const domains = []; // the candidate objects of each node
  for (const node of nodes) {
    const objects = selectObjects(node, view);
    if (!objects.length) return false;
    const isConnected = edges.some(({ subject, target }) => subject === node || target === node);
    domains.push({ node, objects, rank: isConnected ? 0 : objects.length });
  }
  const hasScarceCandidates = domains.every(({ objects }) => objects.length < nodes.length);
  if (hasScarceCandidates && new Set(domains.flatMap(({ objects }) => objects)).size < nodes.length) return false;
  domains.sort((a, b) => a.rank - b.rank); // unconnected nodes come last, the most constrained first

  const viewEdges = edges.map(({ predicate }) => findEdges(predicate, view));
  const assignment = new Map();
  const assignedObjects = [];
  const findMappedEdges = (edge, index) => viewEdges[index].filter(({ source, target }) => (
    source === assignment.get(edge.subject) && target === assignment.get(edge.target)
  ));
  const isConsistent = (edge, index) => (
    !assignment.has(edge.subject) || !assignment.has(edge.target) || findMappedEdges(edge, index).length > 0
  );
  const listRelations = () => edges.flatMap(findMappedEdges).map(({ relation }) => relation);
  let stepCount = 0;
  function assignNext() {
    if (assignment.size === domains.length) return visit(assignment, listRelations);
    const { node, objects } = domains[assignment.size];
    return objects.some((object) => {
      if (assignedObjects.includes(object) || ++stepCount > MAX_SEARCH_STEPS) return false;
      assignment.set(node, object);
      assignedObjects.push(object);
      const isDone = edges.every(isConsistent) && assignNext();
      assignedObjects.pop();
      assignment.delete(node);
      return isDone;
    });
  }
  return assignNext();
}

/** Returns whether giving each node its first unused candidate assigns all `nodes`. */
function canAssignGreedily(nodes, view) {
  const assignedObjects = [];
  for (const node of nodes) {
    const object = selectObjects(node, view).find((candidate) => !assignedObjects.includes(candidate));
    if (!object) return false;
    assignedObjects.push(object);
  }
  return true;
}

function hasMatch(query, view) {
  if (!getPrefilter(query)(view)) return false;
  const hasOnlyNodes = !query.edges.length && !query.constraints.length;
  return (hasOnlyNodes && canAssignGreedily(query.nodes, view)) || visitMatches(query, view, () => true);
}

/** Returns the objects and relations of the first match, or of all matches. Returns null if there is none. */
function findMatch(query, view, findAll) {
  if (!getPrefilter(query)(view)) return null;
  let matched = null;
  visitMatches(query, view, (assignment, listRelations) => {
    matched ??= new Set();
    for (const object of assignment.values()) matched.add(object);
    for (const relation of listRelations()) matched.add(relation);
    return !findAll;
  });
  return matched && [...matched, ...findConditionItems(query, matched, view)];
}

/** Returns the objects and relations that satisfy the conditions which have no node, such as "something". */
function findConditionItems({ nodes, constraints }, matched, view) {
  const isCondition = ({ target }) => target.isAnonymous && target.minCount;
  const conditionalNodes = nodes.filter(({ links }) => links.some(isCondition));
  if (!conditionalNodes.length && !constraints.length) return [];
  const listItems = (noun, objects) => noun.links
    .filter(isCondition)
    .flatMap((link) => findLinkEdges(link, view, false))
    .filter(({ source }) => objects.includes(source))
    .flatMap(({ target, relation }) => [target, relation]);
  const required = constraints.filter(({ minCount }) => minCount).map((noun) => [noun, selectObjects(noun, view)]);
  return [
    ...conditionalNodes.flatMap((node) => listItems(node, selectObjects(node, view).filter((object) => matched.has(object)))),
    ...required.flatMap(([noun, objects]) => [...objects, ...listItems(noun, objects)]),
  ];
}
