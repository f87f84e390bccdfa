// The query engine's interface. Every other file of this directory but utils.js mirrors the module of the same name
// in sgtool/retrieval/, which documents the rules. tests/retrieval/test_query_cases.py runs one case table through both.
// page.py concatenates the files into the body of createQueryEngine(language), so they share one scope.

const MAX_LISTED_NAMES = 4;

function describeSynonyms(term) {
  const names = unique([...getNames(term)].map((name) => name.toLowerCase()));
  if (overlaps(term.keys, [WILDCARD, grammar.RELATED]) || names.every((name) => name === term.word)) return [];
  return `${term.word} = ${names.slice(0, MAX_LISTED_NAMES).join(", ")}${names.length > MAX_LISTED_NAMES ? ", …" : ""}`;
}

/** Returns {text, synonyms, missingWords, error, suggestion, test(view), match(view, findAll)}. Empty text matches all. */
function parseQuery(text) {
  const words = splitQuery(text);
  const isEmpty = words.every((word) => word === ",");
  const { formula, error } = isEmpty ? { formula: [] } : tryParse(words);
  if (error) {
    const missingWords = [words[error.position]].filter((word) => word && isUnknown(word));
    const suggestion = repairQuery(words, error);
    return { text: "", synonyms: [], missingWords, error: error.message, suggestion, test: () => false, match: () => null };
  }
  const queries = expandFormula(formula).map(compileClauses);
  const terms = listClauses(formula).flatMap(listTerms);
  const labelTerms = terms.filter(({ kind }) => kind === "label").map(widenTerm);
  return {
    text: formula.map(formatDisjunction).join(", "),
    synonyms: unique(terms.flatMap(describeSynonyms)),
    missingWords: unique(terms.filter((term) => !term.keys.includes(WILDCARD) && !isInCollection(term)).map(({ word }) => word)),
    test(view) {
      const taggedView = addTagObjects(view, labelTerms);
      return queries.some((query) => hasMatch(query, taggedView));
    },
    match(view, findAll = false) {
      if (isEmpty) return new Set();
      const taggedView = addTagObjects(view, labelTerms);
      const matches = queries.map((query) => findMatch(query, taggedView, findAll)).filter(Boolean);
      if (!matches.length) return null;
      const parts = new Set();
      for (const items of matches) for (const { isTag, part } of items) if (!isTag) parts.add(part);
      return parts;
    },
  };
}

/** Returns the comma-separated parts of `text`. */
function splitClauses(text) {
  return text.replace(/[.?!\s]+$/, "").split(/[,;，\n]/).map((part) => part.trim()).filter(Boolean);
}

/** Returns `text` with its last word completed to each name of the collection that starts with it. */
function getCompletions(text) {
  const [, start, lastWord] = text.match(/^(.*?)([^\s,;]*)$/s);
  const names = lastWord ? unique(KINDS.flatMap(listNames)) : [];
  return names.filter((name) => name.toLowerCase().startsWith(lastWord.toLowerCase())).map((name) => start + name);
}
