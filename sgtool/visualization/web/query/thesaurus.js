// The built-in vocabulary, and the keys of the collection's names. thesaurus.py defines the syntax of a key.

const KINDS = ["label", "predicate", "attribute"];
const WILDCARD = "*";

const createTerm = (kind, word, keys, broader = [], categories = []) => ({ kind, word, keys, broader, categories });
const invertKey = (key) => (key.startsWith("~") ? key.slice(1) : `~${key}`);
const getExactKey = (key) => (key.startsWith("~") ? `~=${key.slice(1)}` : `=${key}`);

function loadVocabulary(kind) {
  const { concepts, names } = language.vocabulary[kind];
  const terms = new Map();
  for (const [concept, broader, categories, phrases] of concepts) {
    for (const [phrase, spellings] of Object.entries(phrases)) {
      const term = createTerm(kind, phrase, [concept], broader, categories);
      for (const spelling of spellings) terms.set(spelling, term);
    }
  }
  return { terms, keysByName: new Map(names), usedKeys: new Set(names.flatMap(([, keys]) => keys)) };
}

const vocabulary = Object.fromEntries(KINDS.map((kind) => [kind, loadVocabulary(kind)]));
const verbs = new Map(language.verbs);
const particles = new Map(language.particles);

function normalizeSpelling(kind, words) {
  const spelling = getSpelling(words);
  if (kind !== "predicate" || vocabulary.predicate.terms.has(spelling)) return spelling;
  const [verb, particle] = [getSpelling(words.slice(0, 1)), getSpelling(words.slice(1))];
  return (verbs.get(verb) ?? verb) + (particles.get(particle) ?? particle);
}
