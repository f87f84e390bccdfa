// The syntax tree. A formula is a list of disjunctions, each a list of conjunctions, each a list of nouns.

class QueryError extends Error {
  constructor(message, { position, rewrite } = {}) {
    super(message);
    Object.assign(this, { position, rewrite });
  }
}

const createNoun = (fields) => ({
  label: ANY_LABEL,
  attributes: [],
  excludedAttributes: [],
  links: [],
  minCount: 1,
  maxCount: Infinity,
  number: null,
  determiner: "",
  isAnonymous: false,
  ...fields,
});
const ANYTHING = createNoun({ isAnonymous: true });
const OMITTED = { ...ANYTHING, determiner: "omitted" };

const hasCount = (noun) => noun.minCount !== 1 || noun.maxCount !== Infinity;
const isPerson = (noun) => noun.label.categories.includes("person");
const isAnimate = (noun) => isPerson(noun) || noun.label.categories.includes("animal");
const isWearable = (noun) => noun.label.categories.includes("@wearable");
const isNegatedLink = (link) => link.target.maxCount === 0;
const listNouns = (noun) => [noun, ...noun.links.flatMap(({ target }) => listNouns(target))];
const listClauses = (formula) => formula.flat(2);
const listTerms = (clause) => listNouns(clause).flatMap((noun) => (
  [noun.label, ...noun.attributes, ...noun.excludedAttributes, ...noun.links.map(({ predicate }) => predicate)]
));

const extendNoun = (noun, modifier) => ({
  ...noun,
  attributes: [...noun.attributes, ...modifier.attributes],
  excludedAttributes: [...noun.excludedAttributes, ...modifier.excludedAttributes],
  links: [...noun.links, ...modifier.links],
});

function negateNoun(noun) {
  if (noun.maxCount === 0) return { ...noun, minCount: 1, maxCount: Infinity };
  if (hasCount(noun) || listNouns(noun).some(({ number }) => number !== null)) {
    throw new QueryError(`A negation excludes every “${noun.label.word}”, so leave out its number or count.`);
  }
  return { ...noun, minCount: 0, maxCount: 0 };
}

function checkAlternativeCount(count) {
  if (count > grammar.MAX_ALTERNATIVES) throw new QueryError(`The query has over ${grammar.MAX_ALTERNATIVES} alternatives.`);
}

function combineOptions(lists) {
  checkAlternativeCount(lists.reduce((count, { length }) => count * length, 1));
  return product(lists);
}

const expandFormula = (formula) => combineOptions(formula).map((conjunctions) => conjunctions.flat());
const negateFormula = (formula) => expandFormula(formula).map((clauses) => clauses.map((clause) => [negateNoun(clause)]));

function formatCount({ minCount, maxCount }) {
  if (maxCount === Infinity) return minCount === 1 ? "" : `at least ${minCount}`;
  if (minCount === maxCount) return maxCount ? `exactly ${maxCount}` : "no";
  return minCount ? `${minCount} to ${maxCount}` : `at most ${maxCount}`;
}

function formatLink(link) {
  const target = isNegatedLink(link) ? negateNoun(link.target) : link.target;
  const text = target.links.length ? `(${formatNoun(target)})` : formatNoun(target);
  return `${isNegatedLink(link) ? "not " : ""}${link.predicate.word} ${text}`;
}

function formatNoun(noun) {
  const head = [formatCount(noun), ...noun.attributes.map(({ word }) => word), noun.label.word, `${noun.number ?? ""}`];
  const modifiers = [...noun.excludedAttributes.map(({ word }) => `not ${word}`), ...noun.links.map(formatLink)];
  return [...head, modifiers.join(" and ")].filter(Boolean).join(" ");
}

function formatDisjunction(disjunction) {
  const texts = disjunction.map((clauses) => {
    const text = clauses.map(formatNoun).join(", ");
    return disjunction.length > 1 && clauses.length > 1 ? `(${text})` : text;
  });
  return texts.join(" or ");
}
