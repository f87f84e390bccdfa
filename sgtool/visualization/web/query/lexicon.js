// Resolving the phrases of a query to terms.

const invertTerm = memoize((term) => ({ ...term, keys: term.keys.map(invertKey), broader: term.broader.map(invertKey) }));
const addKeys = (term, keys) => ({ ...term, keys: unique([...term.keys, ...keys]) });
const widenTerm = memoize((term) => addKeys(term, term.broader.map(getExactKey)));
const allowAnyParticle = (verb) => addKeys(verb, verb.keys.map((key) => key + WILDCARD));
const getTermId = (term) => term.keys.toSorted().join("\n");
const ANY_LABEL = createTerm("label", "something", [WILDCARD]);
const PERSON = createTerm("label", "person", ["person"]);
const WITH = createTerm("predicate", "with", ["with"]);

function mergeTerms(first, second) {
  const words = first.word.startsWith("(") && first.word.includes(" or ") ? first.word.slice(1, -1) : first.word;
  return {
    ...addKeys(first, second.keys),
    word: `(${words} or ${second.word})`,
    broader: [...first.broader, ...second.broader],
    categories: intersect(first.categories, second.categories),
  };
}

const listNames = (kind) => [...vocabulary[kind].keysByName.keys()];
const isInCollection = (term) => [...term.keys, ...term.keys.map(invertKey)].some((key) => vocabulary[term.kind].usedKeys.has(key));
/** Returns the set of the collection's names that a term matches, in the order of `listNames`. */
const getNames = memoize(({ kind, keys }) => (
  new Set(listNames(kind).filter((name) => overlaps(keys, vocabulary[kind].keysByName.get(name))))
));

function getPassiveVerb([first, second, ...rest]) {
  if (first === "being" && second && ["", "by"].includes(rest.join(" "))) return verbs.has(second) ? second : null;
  const isActiveVerb = grammar.ACTIVE_VERBS.includes(verbs.get(first)) && first !== "walked";
  const isActive = isActiveVerb || /(s|ing)$/.test(first) || grammar.PREPOSITIONS.includes(first);
  return second === "by" && !rest.length && !isActive ? first : null;
}

const createCustomTerm = (kind, words) => createTerm(kind, joinWords(words), [normalizeSpelling(kind, words)]);

function findKnownTerm(kind, words) {
  if (words.join(" ") === WILDCARD) return kind === "attribute" ? null : createTerm(kind, WILDCARD, [WILDCARD]);
  const passiveVerb = kind === "predicate" && getPassiveVerb(words);
  if (passiveVerb) {
    const active = findKnownTerm(kind, [passiveVerb]);
    return active && { ...invertTerm(active), word: `${passiveVerb} by` };
  }
  const { terms, usedKeys } = vocabulary[kind];
  const builtin = terms.get(normalizeSpelling(kind, words));
  if (builtin?.word === "in") return addKeys(builtin, ["wear"]);
  if (builtin?.word === "glasses" && !isInCollection(builtin) && usedKeys.has("=glass")) return terms.get("glass");
  if (builtin) return builtin;
  const custom = createCustomTerm(kind, words);
  if (isInCollection(allowAnyParticle(custom))) {
    const [name] = words.length > 1 ? getNames(custom) : [];
    return name ? { ...custom, word: name.toLowerCase() } : custom;
  }
  return kind === "label" && grammar.ANONYMOUS_WORDS.includes(words.join(" ")) ? ANY_LABEL : null;
}

function resolveTerm(kind, words) {
  if (words.length > 1 || !isQuoted(words[0])) return findKnownTerm(kind, words);
  const unquoted = splitWords(words[0].slice(1, -1));
  const phrase = unquoted.length ? unquoted : words;
  return KINDS.some((other) => findKnownTerm(other, phrase)) ? findKnownTerm(kind, phrase) : createCustomTerm(kind, phrase);
}

// The facets' queries share most of their phrases. No word contains a newline.
const findCachedTerm = memoize((key) => {
  const [kind, ...words] = key.split("\n");
  return resolveTerm(kind, words);
}, new Map());
const findTerm = (kind, words) => findCachedTerm(`${kind}\n${words.join("\n")}`);
