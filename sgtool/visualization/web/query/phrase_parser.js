// Parsing nouns, counts and predicates. Each parse method consumes a phrase and returns its value, or consumes nothing.

const { KEYWORDS } = grammar;
const groupByFirstWord = memoize((table) => Map.groupBy(Object.entries(table), ([phrase]) => phrase.split(" ")[0]));

class PhraseParser {
  #termCache = new Map();
  position = 0;

  constructor(words) {
    this.words = words;
  }

  get word() {
    return this.words[this.position] ?? "";
  }

  lookAhead(test) {
    const start = this.position;
    const result = test();
    this.position = start;
    return result;
  }

  isAt(...keywordClasses) {
    return keywordClasses.some((name) => KEYWORDS[name].includes(this.word));
  }

  isAtNoun() {
    return this.lookAhead(() => Boolean(this.parseNoun()));
  }

  isAtPredicate() {
    return this.findTerms("predicate").length > 0;
  }

  isAtSubject() {
    const isVerb = this.isAtPredicate();
    return this.lookAhead(() => Boolean(this.parseNoun()) && !(isVerb && this.isAtNoun() && !this.isAtPredicate()));
  }

  parseKeyword(keywordClass) {
    return this.isAt(keywordClass) ? this.words[this.position++] : null;
  }

  parsePhrase(phrase) {
    if (!phrase.startsWith(this.word)) return false;
    const words = phrase.split(" ");
    const isMatch = words.every((word, offset) => word === this.words[this.position + offset]);
    if (isMatch) this.position += words.length;
    return isMatch;
  }

  parseNegation(keywordClass) {
    return this.isAt(keywordClass) && !this.isAtNoun() && Boolean(this.parseKeyword(keywordClass));
  }

  skipAuxiliaries() {
    const start = this.position;
    while (this.isAt("auxiliary") && !this.isAtPredicate()) this.position++;
    return this.position > start;
  }

  findTerms(kind) {
    const start = this.position;
    const key = `${kind} ${start}`;
    if (!this.#termCache.has(key)) {
      const terms = [];
      const minEnd = kind === "predicate" && this.isAt("and", "or", "auxiliary") ? start + 1 : start;
      for (let end = Math.min(start + grammar.MAX_PHRASE_WORDS, this.words.length); end > minEnd; end--) {
        const term = findTerm(kind, this.words.slice(start, end));
        if (term) terms.push({ term, end });
      }
      this.#termCache.set(key, terms);
    }
    return this.#termCache.get(key);
  }

  parseTerm(kind) {
    const [longest] = this.findTerms(kind);
    if (longest) this.position = longest.end;
    return longest?.term ?? null;
  }

  parsePredicate() {
    let predicate = this.#parseSinglePredicate();
    while (predicate) {
      const start = this.position;
      const other = this.parseKeyword("or") && !this.isAtSubject() && this.#parseSinglePredicate();
      if (!other) {
        this.position = start;
        break;
      }
      predicate = mergeTerms(predicate, other);
    }
    return predicate;
  }

  #parseSinglePredicate() {
    const start = this.position;
    for (const { term, end } of this.findTerms("predicate")) {
      this.position = end;
      if (!this.word || this.isAt("boundary", "and", "or", "exclusion") || this.isAtNoun() || this.isAtPredicate()) return term;
    }
    this.position = start;
    return this.parseTerm("predicate");
  }

  parseAttribute(isFirst) {
    const start = this.position;
    if (!isFirst) this.parsePhrase("and");
    let attribute = this.parseTerm("attribute");
    let end = this.position;
    while (attribute && this.parseKeyword("or") && this.findTerms("attribute").length) {
      attribute = mergeTerms(attribute, this.parseTerm("attribute"));
      end = this.position;
    }
    this.position = attribute ? end : start;
    return attribute;
  }

  parseNoun() {
    const start = this.position;
    let noun = this.#parseNominal();
    let end = this.position;
    this.position = start;
    const determiner = this.parseDeterminer();
    const nominal = this.position > start && this.#parseNominal();
    if (nominal && this.position > end) [noun, end] = [{ ...nominal, ...determiner }, this.position];
    this.position = end;
    const number = noun && !hasCount(noun) ? this.#parseObjectNumber() : null;
    return number === null ? noun : { ...noun, number, isAnonymous: false };
  }

  #parseObjectNumber() {
    const start = this.position;
    const number = this.#parseDigits();
    if (number === null || number <= 1 || this.words.includes(String(number - 1))) return number;
    if (this.words.filter((word) => word === this.words[start - 1]).length > 1) return number;
    this.position = start;
    return null;
  }

  #parseNominal() {
    let [best, bestEnd, prefix] = [null, this.position, ANYTHING];
    while (true) {
      const start = this.position;
      const isAfterQuoted = prefix.attributes.length > 0 && isQuoted(this.words[start - 1]);
      const label = isAfterQuoted && isQuoted(this.word) ? null : this.parseTerm("label");
      if (label && (this.position > bestEnd || !best || best.isAnonymous)) {
        [best, bestEnd] = [{ ...prefix, label, isAnonymous: label === ANY_LABEL }, this.position];
      }
      this.position = start;
      const attribute = !isAfterQuoted && this.parseAttribute(!prefix.attributes.length);
      const verb = !attribute && this.#parseParticiple();
      if (attribute) {
        prefix = extendNoun(prefix, createNoun({ attributes: [attribute] }));
        if (this.position > bestEnd) [best, bestEnd] = [prefix, this.position];
      } else if (verb) {
        prefix = extendNoun(prefix, createNoun({ links: [{ predicate: verb, target: ANYTHING }] }));
      } else {
        this.position = bestEnd;
        return best;
      }
    }
  }

  #parseParticiple() {
    const match = this.findTerms("predicate").find(({ term }) => grammar.INTRANSITIVE_VERBS.includes(term.word));
    if (!match || !/(ing|ed)$/.test(this.word)) return null;
    this.position = match.end;
    return allowAnyParticle(match.term);
  }

  parseDeterminer() {
    let fields = {};
    while (true) {
      const isCounted = fields.determiner === "count";
      const bounds = !isCounted && this.#parseCount();
      if (bounds) {
        fields = { minCount: bounds[0] ?? 0, maxCount: bounds[1] ?? Infinity, determiner: "count" };
        checkBounds(fields);
        continue;
      }
      const article = this.parseKeyword("article");
      if (!article) return fields;
      if (!isCounted) fields = { determiner: article };
    }
  }

  #parseCount() {
    const start = this.position;
    const quantifier = this.#parseTableEntry(grammar.QUANTIFIERS);
    if (quantifier) return quantifier;
    let offsets = this.#parseTableEntry(grammar.COUNT_PREFIXES);
    const isBetween = !offsets && this.parsePhrase("between");
    const value = this.#parseNumber();
    if (value !== null && !offsets) {
      const upper = this.#parseRangeEnd(value, isBetween);
      if (upper !== null) return [value, upper];
      offsets = this.#parseTableEntry(grammar.COUNT_SUFFIXES) ?? [0, value > 1 ? null : 0];
    }
    if (value === null || isBetween) {
      this.position = start;
      return null;
    }
    return offsets.map((offset) => (offset === null ? null : value + offset));
  }

  #parseRangeEnd(lower, isBetween) {
    const [start, separator] = [this.position, this.word];
    this.position++;
    const upper = this.#parseNumber();
    const isRange = separator === (isBetween ? "and" : "to") || (separator === "or" && upper === lower + 1);
    if (isRange && upper !== null) return upper;
    this.position = start;
    return null;
  }

  #parseTableEntry(table) {
    return groupByFirstWord(table).get(this.word)?.find(([phrase]) => this.parsePhrase(phrase))?.[1];
  }

  #parseNumber() {
    const value = getOwn(grammar.NUMBERS, this.word);
    if (value === undefined) return this.#parseDigits();
    this.position++;
    return value;
  }

  #parseDigits() {
    return /^\d{1,4}$/.test(this.word) ? Number(this.words[this.position++]) : null;
  }
}

function addNounOption(options, noun, isNegated) {
  const isPlain = (candidate) => (
    !candidate.attributes.length && !candidate.links.length && !hasCount(candidate) && candidate.number === null && !candidate.isAnonymous
  );
  const last = options.at(-1);
  const sharesModifiers = !noun.determiner && !(isNegated && last.attributes.length);
  if (isPlain(noun) && last.number === null && (isPlain(last) || sharesModifiers)) {
    options[options.length - 1] = { ...last, label: mergeTerms(last.label, noun.label) };
  } else options.push(noun);
}

function checkBounds({ minCount, maxCount }) {
  if (minCount > grammar.MAX_COUNT) throw new QueryError(`A count can require at most ${grammar.MAX_COUNT} objects.`);
  if ((maxCount === Infinity && !minCount) || maxCount < minCount) throw new QueryError("The count is always or never true.");
}
