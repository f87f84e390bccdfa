// A recursive-descent parser for the query grammar in docs/search.md.

function splitQuery(query) {
  const words = splitWords(query).flatMap(removeNeedlessQuotes);
  if (words.length === 2 && grammar.IMAGE_NOUNS.includes(words[1]) && findTerm("label", [words[0]])) return [words[0]];
  let text = words.join(" ").replace(new RegExp(grammar.TRAILER_PATTERN), "");
  const request = text.match(grammar.REQUEST_PATTERN);
  if (request) text = text.slice(request[0].length);
  const leadIn = text.match(grammar.LEAD_IN_PATTERN);
  if (leadIn) {
    const [whole, noun, pluralSuffix, predicate, negation = ""] = leadIn;
    const terms = [findTerm("label", [noun]), predicate && findTerm("predicate", [predicate])];
    if (request || pluralSuffix || !terms.every((term) => term && isInCollection(term))) text = negation + text.slice(whole.length);
  }
  return splitWords(text);
}

function removeNeedlessQuotes(word) {
  const words = isQuoted(word) && listNames("label").length ? splitWords(word.slice(1, -1)) : [];
  return words.length < 2 || words.some(isUnknown) || KINDS.some((kind) => findTerm(kind, words)) ? [word] : words;
}

function parseWords(words) {
  checkLength(words);
  const formula = new Parser(words).parseQuery();
  if (listClauses(formula).every((clause) => formatNoun(clause) === WILDCARD && !clause.determiner)) {
    throw new QueryError("The query asks for nothing. Give a label or a relation.");
  }
  expandFormula(formula); // checks the number of alternatives
  return formula;
}

function checkLength(words) {
  let [clauseLength, depth] = [0, 0];
  for (const word of words) {
    clauseLength = word === "," ? 0 : clauseLength + 1;
    depth += (word === "(") - (word === ")");
    if (clauseLength > grammar.MAX_CLAUSE_WORDS || words.length > grammar.MAX_QUERY_WORDS || depth > grammar.MAX_NESTING_DEPTH) {
      throw new QueryError("The query is too long.");
    }
  }
  if (words.every((word) => word === ",")) throw new QueryError("The query is empty.");
}

const isNounList = (formula) => !listClauses(formula).some((clause) => clause.links.length || clause.maxCount === 0);
const combineReadings = (subjects, readings) => product([subjects, readings]).map((pair) => [extendNoun(...pair)]);

function isSharedModifier({ links: [link] }, subject, lastSubject) {
  if (overlaps(subject.label.categories, lastSubject.label.categories)) return true;
  if (!link || isNegatedLink(link) || isWearable(link.target)) return false;
  const lastWord = link.predicate.word.split(" ").at(-1);
  return lastWord !== "with" && grammar.PREPOSITIONS.includes(lastWord);
}

function detachTargets(reading) {
  const detach = (link) => ({ ...link, target: { ...link.target, isAnonymous: link.target.number === null } });
  return { ...reading, links: reading.links.map(detach) };
}

class Parser extends ModifierParser {
  parseQuery() {
    const formula = this.#parseList();
    if (this.word) throw this.createError();
    return formula;
  }

  #parseList() {
    const parts = [];
    while (true) {
      const comma = this.position;
      while (this.word === ",") this.position++;
      if (parts.length && (this.position === comma || !this.word)) return parts.flat();
      const isAlternative = parts.length > 0 && this.parsePhrase("or");
      const hasConnective = isAlternative || Boolean(parts.length && this.parseKeyword("and"));
      const start = this.position;
      const part = this.#parseConjunction();
      if (parts.length && isNounList(part)) this.#checkListEnd(parts, part, comma, start, hasConnective);
      if (isAlternative) {
        let first = parts.length - 1;
        while (first && [part, ...parts.slice(first - 1)].every(isNounList)) first--;
        const alternatives = [...parts.splice(first), part].flatMap(expandFormula);
        parts.push([alternatives]);
      } else parts.push(part);
    }
  }

  #checkListEnd(parts, part, comma, start, hasConnective) {
    const [connective] = intersect(["or", "and"], this.words.slice(comma, this.position));
    if (!connective) return;
    const clause = listClauses(parts.findLast((other) => !isNounList(other)) ?? []).at(-1);
    const lastNoun = clause?.links.at(-1)?.target ?? clause;
    if (clause && [clause.maxCount, lastNoun.maxCount].includes(0)) throw this.createScopeError("the comma", comma, start, "or");
    const continuesObjects = lastNoun && overlaps(lastNoun.label.categories, listClauses(part)[0].label.categories);
    if (continuesObjects || (connective === "or" && !hasConnective && isNounList(parts.at(-1)))) {
      throw this.createAmbiguity("A comma starts a new clause, but these nouns may continue a list.", comma, start, connective);
    }
  }

  #parseConjunction() {
    const formula = this.#parseDisjunction();
    while (this.parseKeyword("and") || this.isAt("exclusion")) {
      const isAfterNegation = listNouns(listClauses(formula).at(-1)).some(({ maxCount }) => maxCount === 0);
      if (isAfterNegation && ["except", "excluding"].includes(this.word)) throw new QueryError(EXCEPTION_MESSAGE);
      formula.push(...this.#parseDisjunction());
    }
    return formula;
  }

  #parseDisjunction() {
    let isNegated = this.isAt("exclusion") && !this.isAtNoun();
    let formula = this.#parseUnit();
    while (this.word !== "nor" && this.parseKeyword("or")) {
      if (isNegated && !this.isAt("exclusion")) throw this.createScopeError("“or”", this.position - 1, this.position, ", no");
      isNegated = this.isAt("exclusion") && !this.isAtNoun();
      formula = [[...expandFormula(formula), ...expandFormula(this.#parseUnit())]];
    }
    return formula;
  }

  #parseUnit() {
    while (this.isAt("opening") && !this.isAtNoun()) this.position++;
    const start = this.position;
    const isNegated = this.parseNegation("exclusion");
    while (isNegated && this.isAt("opening")) this.position++;
    if (isNegated && !this.isAtSubject() && this.isAtPredicate()) {
      throw this.createAmbiguity("A negated verb needs a subject.", start, start, "person");
    }
    let formula = this.#parseClause(isNegated);
    if (!formula) {
      if (!this.parsePhrase("(")) throw this.createError();
      const opening = this.position - 1;
      formula = this.#parseList();
      if (!this.word) throw new QueryError("A parenthesis is not closed.", { position: opening });
      if (!this.parsePhrase(")")) throw this.createError();
    }
    return isNegated ? negateFormula(formula) : formula;
  }

  #parseClause(isNegated) {
    const subjects = !this.isAtSubject() && this.isAtPredicate() ? [[OMITTED]] : this.#parseSubjects(isNegated);
    if (!subjects.length) return null;
    const reciprocal = this.#parseReciprocal(subjects);
    if (reciprocal) return reciprocal;
    const last = subjects.pop();
    const readings = attachModifiers(this.parseModifiers(last.at(-1)));
    const leading = subjects.map((options) => {
      const isShared = isSharedModifier(readings[0], options.at(-1), last.at(-1));
      return combineReadings(options, isShared ? readings.map(detachTargets) : [createNoun()]);
    });
    return [...leading, combineReadings(last, readings)];
  }

  #parseSubjects(isNegated) {
    const subjects = [];
    let start = this.position;
    while (true) {
      const options = this.parseNounOptions(isNegated);
      if (!options.length) break;
      if (subjects.length && isNegated) {
        checkException(subjects.at(-1).at(-1), this.words[start], options[0]);
        if (options[0].determiner || this.words[start] === "but") break;
        throw this.createScopeError("“and”", start, start + 1, "or");
      }
      if (subjects.length && this.words[start] === "but") throw this.createButError(start);
      subjects.push(options);
      start = this.position;
      if (!(this.parseKeyword("and") && this.isAtSubject())) break;
    }
    this.position = start;
    return subjects;
  }

  #parseReciprocal(subjects) {
    const start = this.position;
    this.skipAuxiliaries();
    const predicate = this.parsePredicate();
    const nouns = subjects.flat();
    const isPair = nouns.length === subjects.length && nouns.reduce((sum, { minCount }) => sum + minCount, 0) <= 2;
    if (!(predicate && isPair && nouns[0].maxCount === Infinity && this.parseKeyword("reciprocal"))) {
      this.position = start;
      return null;
    }
    const secondNumber = getTermId(nouns[0].label) === getTermId(nouns.at(-1).label) ? 2 : 1;
    const first = { ...nouns[0], minCount: 1, number: 1, isAnonymous: false };
    const second = { ...nouns.at(-1), minCount: 1, number: secondNumber, isAnonymous: false };
    return [[first, second], [second, first]].map(([subject, target]) => (
      [[extendNoun(subject, createNoun({ links: [createLink(predicate, target)] }))]]
    ));
  }
}
