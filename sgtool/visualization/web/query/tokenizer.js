// Splitting queries and names into words.

const { grammar } = language;
const MINUS = "−";
const REWRITES = grammar.REWRITES.map(([pattern, replacement]) => [new RegExp(pattern, "g"), replacement]);
const TOKEN_PATTERN = new RegExp(grammar.TOKEN_PATTERN, "g");

function splitWords(text) {
  let normalized = text.replaceAll("\n", ",").normalize("NFKC").trim().replace(/\s+/g, " ");
  normalized = normalized.toUpperCase().toLowerCase().replaceAll("ς", "σ"); // Python's casefold
  for (const [pattern, replacement] of REWRITES) normalized = normalized.replace(pattern, replacement);
  return normalized.match(TOKEN_PATTERN) ?? [];
}

function joinWords(words) {
  const text = words.join(" ").replaceAll(`${MINUS} `, "-").replaceAll("each-other", "each other");
  return text.replace(/ (?=[,)])|(?<=\() /g, "");
}

const isQuoted = (word) => /^".+"$/.test(word);

function getSpelling(words) {
  const isKept = (word, index) => index === 0 || index === words.length - 1 || !grammar.ARTICLES.includes(word);
  return words.filter(isKept).join("").replace(/[-" ]/g, "");
}
