// Attaching the modifiers of a clause to its nouns.

const SUBJECT = -1;
const isPossessive = ({ keys }) => keys.every((key) => key === "with" || key === "have");
const isNegatedModifier = ({ options }) => options.some(({ excludedAttributes, links }) => (
  excludedAttributes.length > 0 || (links.length > 0 && isNegatedLink(links[0]))
));

function getLastTarget({ options }) {
  if (!options.every(({ links }) => links.at(-1)?.target.minCount)) return null;
  const { target } = options.at(-1).links.at(-1);
  return target.determiner === "omitted" ? null : target;
}

function createLink(predicate, target) {
  if (target.maxCount === 0 && !isWearable(target) && isPossessive(predicate)) {
    return { predicate: { ...predicate, keys: [WILDCARD, invertKey(WILDCARD)] }, target, isExclusive: !target.isAnonymous };
  }
  let expansions = grammar.PREDICATE_EXPANSIONS;
  if (isWearable(target)) expansions = grammar.WEARABLE_EXPANSIONS;
  else if (target.label.categories.includes("@area")) expansions = grammar.AREA_EXPANSIONS;
  return { predicate: addKeys(predicate, predicate.keys.flatMap((key) => getOwn(expansions, key) ?? [])), target };
}

function attachModifiers(modifiers) {
  let readings = [[]];
  let nearest = null;
  modifiers.forEach((modifier, index) => {
    readings = readings.flatMap((reading) => getParentChoices(modifier, modifiers, nearest, reading).flatMap((parents) => (
      modifier.options.map((option) => [...reading, { option, parents }])
    )));
    checkAlternativeCount(readings.length);
    if (getLastTarget(modifier)) nearest = index;
  });
  return readings.map(buildTree);
}

function getParentChoices(modifier, modifiers, nearest, reading) {
  if (nearest === null || (modifier.isMainVerb && !modifier.isCoordinated)) return [[SUBJECT]];
  const isNearestPerson = isPerson(getLastTarget(modifiers[nearest]));
  const isNegated = isNegatedModifier(modifier);
  let candidates = [SUBJECT, nearest];
  if (modifier.isCoordinated) candidates = unique([reading.at(-1).parents[0], SUBJECT]);
  else if (modifier.relative === "who") candidates = [isNearestPerson ? nearest : SUBJECT];
  else if (modifier.relative || (isNegated && isNearestPerson) || modifier.options[0].attributes.length) candidates = [nearest];
  return isNegated ? [candidates] : candidates.map((parent) => [parent]);
}

function buildTree(reading) {
  const attached = new Map();
  const getAttached = (index) => attached.get(index) ?? createNoun();
  for (let index = reading.length - 1; index >= 0; index--) {
    const { option, parents } = reading[index];
    let links = option.links.map((link) => (
      link === option.links.at(-1) ? { ...link, target: extendNoun(link.target, getAttached(index)) } : link
    ));
    for (const parent of parents) {
      attached.set(parent, extendNoun({ ...option, links }, getAttached(parent)));
      links = links.map((link) => ({ ...link, isExclusive: false }));
    }
  }
  return getAttached(SUBJECT);
}
