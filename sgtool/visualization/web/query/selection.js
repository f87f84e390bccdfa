// Evaluating the nouns of a query on one view, without assigning them to distinct objects.

// A wildcard matches no scene tag.
const getTagNames = memoize((term) => getNames({ ...term, keys: term.keys.filter((key) => key !== WILDCARD) }));

// These tests run on every object and relation for each facet, so they are built once per term.
const getObjectTest = memoize((label) => {
  const names = getNames(label);
  return (object) => (object.isTag ? getTagNames(label) : names).has(object.label);
});
const getRelationTest = memoize((predicate) => {
  const names = getNames(predicate);
  const matchesTags = overlaps(predicate.keys, language.tagPredicateKeys);
  return (relation) => (relation.isTag ? matchesTags : names.has(relation.predicate));
});

const hasAttribute = (object, term) => object.attributes.some((name) => getNames(term).has(name));

/** Returns each relation that `predicate` matches as {source, target, relation}, in the predicate's direction. */
function findEdges(predicate, view) {
  const matchesForward = getRelationTest(predicate);
  const matchesInverse = getRelationTest(invertTerm(predicate));
  const edges = [];
  for (const relation of view.relations) {
    if (relation.subject === relation.object) continue;
    if (matchesForward(relation)) edges.push({ source: relation.subject, target: relation.object, relation });
    if (matchesInverse(relation)) edges.push({ source: relation.object, target: relation.subject, relation });
  }
  return edges;
}

function findLinkEdges(link, view, isWidened) {
  const targets = selectObjects(link.target, view, isWidened);
  if (!targets.length) return [];
  const targetSet = new Set(targets);
  return findEdges(isWidened ? widenTerm(link.predicate) : link.predicate, view).filter(({ target }) => targetSet.has(target));
}

/** Returns the `objects` from which `edges` lead to between `minCount` and `maxCount` distinct targets. */
function filterByTargetCount(objects, edges, minCount, maxCount) {
  if (!edges.length) return minCount ? [] : objects;
  const targetsBySource = new Map();
  for (const { source, target } of edges) targetsBySource.set(source, (targetsBySource.get(source) ?? new Set()).add(target));
  return objects.filter((object) => {
    const count = targetsBySource.get(object)?.size ?? 0;
    return count >= minCount && count <= maxCount;
  });
}

function selectObjects(noun, view, isWidened = false) {
  let selected = view.objects.filter(getObjectTest(isWidened ? widenTerm(noun.label) : noun.label));
  if (!selected.length) return selected;
  for (const term of noun.attributes) selected = selected.filter((object) => hasAttribute(object, term));
  for (const term of noun.excludedAttributes) selected = selected.filter((object) => !hasAttribute(object, term));
  for (const link of noun.links) {
    const { minCount, maxCount } = link.target;
    if (selected.length && minCount) selected = filterByTargetCount(selected, findLinkEdges(link, view, isWidened), minCount, Infinity);
    if (selected.length && maxCount < Infinity) {
      selected = filterByTargetCount(selected, findLinkEdges(link, view, !isWidened), 0, maxCount);
      if (link.isExclusive && !isWidened && hasUnownedTarget(link, isPerson(noun) ? PERSON : noun.label, view)) return [];
    }
  }
  return selected;
}

function hasUnownedTarget(link, peerLabel, view) {
  const isPeer = getObjectTest(peerLabel);
  const owned = findLinkEdges(link, view, true).filter(({ source }) => isPeer(source));
  return selectObjects(link.target, view, true).some((object) => !owned.some(({ target }) => target === object));
}

function satisfiesCount(noun, view) {
  if (noun.minCount && selectObjects(noun, view).length < noun.minCount) return false;
  return noun.maxCount === Infinity || selectObjects(noun, view, true).length <= noun.maxCount;
}

function addTagObjects(view, labelTerms) {
  if (!view.tags?.length) return view;
  const tags = view.tags.map((label) => ({ label, attributes: [], isTag: true }));
  const relevantTags = tags.filter((tag) => labelTerms.some((term) => getObjectTest(term)(tag)));
  if (!relevantTags.length) return view;
  const [objects, relations] = [[...view.objects], [...view.relations]];
  for (const tag of relevantTags) {
    const object = objects.find(({ label }) => label.toLowerCase() === tag.label.toLowerCase()) ?? tag;
    if (object === tag) objects.push(tag);
    relations.push(...view.objects.map((subject) => ({ subject, object, isTag: true })));
  }
  return { objects, relations };
}
