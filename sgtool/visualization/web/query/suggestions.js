// Finding the nearest valid query for one that is refused.

const MAX_CORRECTIONS = 3;

/** Returns {formula}, or {error} with the QueryError that parsing `words` throws. */
function tryParse(words) {
  try {
    return { formula: parseWords(words) };
  } catch (error) {
    if (error instanceof QueryError) return { error };
    throw error;
  }
}

function isUnknown(word) {
  const isKeyword = Object.hasOwn(grammar.NUMBERS, word) || Object.values(KEYWORDS).some((keywords) => keywords.includes(word));
  return !(isKeyword || isQuoted(word) || KINDS.some((kind) => findTerm(kind, [word])));
}

function repairQuery(words, error, visited = new Set([`${words}`])) {
  for (const edit of listEdits(words, error)) {
    if (visited.size > grammar.MAX_REPAIR_ATTEMPTS || visited.has(`${edit}`)) continue;
    visited.add(`${edit}`);
    const nextError = tryParse(edit).error;
    const suggestion = nextError ? repairQuery(edit, nextError, visited) : joinWords(edit);
    if (suggestion) return suggestion;
  }
  return undefined;
}

function listEdits(words, { position, rewrite }) {
  if (position === undefined) return rewrite ? [rewrite] : [];
  const word = words[position];
  const isWordUsed = (edit) => {
    const errorPosition = tryParse(edit).error?.position ?? Infinity;
    return errorPosition > position + 1 || (errorPosition > position && isUnknown(edit[errorPosition]));
  };
  const edits = [];
  if (isUnknown(word)) edits.push(...findCorrections(word).map((correction) => words.with(position, correction)).filter(isWordUsed));
  else if (position && words[position - 1] !== "," && findTerm("label", [word])) edits.push(words.toSpliced(position, 0, ","));
  return [...edits, words.toSpliced(position, 1)];
}

/** Twice the length of the longest common subsequence, divided by the total length. */
function computeSimilarity(first, second) {
  let lengths = Array(second.length + 1).fill(0);
  for (const letter of first) {
    const previous = lengths;
    lengths = [0];
    for (let i = 0; i < second.length; i++) lengths.push(letter === second[i] ? previous[i] + 1 : Math.max(previous[i + 1], lengths[i]));
  }
  return (2 * lengths.at(-1)) / (first.length + second.length);
}

function findCorrections(word) {
  const findClosest = (candidates, minSimilarity) => unique(candidates)
    .filter((candidate) => candidate[0] === word[0])
    .map((candidate) => ({ candidate, similarity: computeSimilarity(word, candidate) }))
    .filter(({ similarity }) => similarity >= minSimilarity)
    .sort((a, b) => b.similarity - a.similarity)
    .slice(0, MAX_CORRECTIONS)
    .map(({ candidate }) => candidate);
  const builtinWords = [
    ...Object.values(KEYWORDS).flat(),
    ...verbs.keys(),
    ...KINDS.flatMap((kind) => [...vocabulary[kind].terms]).flatMap(([spelling, term]) => (term.word.includes(" ") ? term.word.split(" ") : spelling)),
  ];
  return [
    ...findClosest(KINDS.flatMap(listNames).flatMap(splitWords), grammar.MIN_SIMILARITY),
    ...findClosest(builtinWords, grammar.MIN_BUILTIN_SIMILARITY),
  ];
}
