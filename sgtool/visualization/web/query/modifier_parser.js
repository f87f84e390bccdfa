// Parsing the relations and attributes that follow a subject.

const hasStatedObject = (option) => option.links.some((link) => isNegatedLink(link) || link.target.determiner !== "omitted");

const EXCEPTION_MESSAGE = "A negation cannot have an exception. Name what is required and what is excluded.";

function checkException(negated, connective, noun) {
  if (connective === "but" && overlaps(negated.label.keys, [WILDCARD, ...noun.label.broader])) throw new QueryError(EXCEPTION_MESSAGE);
}

class ModifierParser extends PhraseParser {
  createError() {
    const start = this.position;
    while (this.isAt(...Object.keys(KEYWORDS))) this.position++;
    this.parseDeterminer();
    if (this.word && !KINDS.some((kind) => this.findTerms(kind).length)) {
      return new QueryError(`“${this.word}” is not a known word here.`, { position: this.position });
    }
    if (start === this.words.length) return new QueryError(`The query is incomplete after “${this.words.at(-1)}”.`, { position: start - 1 });
    return new QueryError(`“${this.words[start]}” cannot follow the words before it.`, { position: start });
  }

  createAmbiguity(message, start, end, replacement) {
    return new QueryError(message, { rewrite: this.words.toSpliced(start, end - start, ...replacement.split(" ")) });
  }

  createScopeError(connective, start, end, replacement) {
    return this.createAmbiguity(`It is unclear whether the negation extends past ${connective}.`, start, end, replacement);
  }

  createButError(position) {
    return this.createAmbiguity("“but” before a noun may mean “and” or “except”.", position, position + 1, "but not");
  }

  parseNounOptions(isNegated) {
    const start = this.position;
    const isParenthesized = !this.isAtNoun() && this.parsePhrase("(");
    const options = [this.parseNoun()].filter(Boolean);
    let end = this.position;
    while (options.length && this.parseKeyword("or") && this.isAtSubject()) {
      addNounOption(options, this.parseNoun(), isNegated);
      end = this.position;
    }
    this.position = end;
    if (options.length && (!isParenthesized || this.parsePhrase(")"))) return options;
    this.position = start;
    return [];
  }

  parseModifiers(subject) {
    const modifiers = [];
    while (true) {
      const start = this.position;
      const hasComma = this.parsePhrase(",");
      const isAlternative = modifiers.length > 0 && !hasComma && Boolean(this.parseKeyword("or"));
      const isCoordinated = Boolean(!isAlternative && this.parseKeyword("and")) || hasComma;
      const modifier = { options: [], isCoordinated };
      if (!((isCoordinated || isAlternative) && this.#isAtClause())) {
        modifier.relative = this.parseKeyword("relative");
        modifier.isMainVerb = this.skipAuxiliaries() && !modifier.relative;
        modifier.options = this.#parseRelations(subject) ?? this.#parseAttributes();
      }
      if (!modifier.options.length || (hasComma && !hasStatedObject(modifier.options[0]))) {
        this.position = start;
        return modifiers;
      }
      if (!isAlternative) modifiers.push(modifier);
      else if (isNegatedModifier(modifiers.at(-1)) && !isNegatedModifier(modifier)) throw this.createScopeError("“or”", start, start + 1, "and not");
      else modifiers.at(-1).options.push(...modifier.options);
    }
  }

  #isAtClause() {
    return this.lookAhead(() => {
      const isNegated = this.parseNegation("no");
      const noun = this.isAtSubject() && this.parseNoun();
      return noun && !(isNegated && noun.isAnonymous && noun.attributes.length);
    });
  }

  #isAtModifier() {
    return this.lookAhead(() => {
      if (this.parseKeyword("relative") || this.skipAuxiliaries() || this.parseKeyword("without")) return true;
      this.parseKeyword("not");
      return Boolean(this.parsePredicate()) && !this.isAt("pronoun");
    });
  }

  #parseAttributes() {
    const start = this.position;
    const isNegated = this.parseKeyword("not");
    const nounEnd = this.lookAhead(() => (this.parseNoun() ? this.position : 0));
    const attributes = [];
    for (let attribute; (attribute = this.parseAttribute(!attributes.length)); ) attributes.push(attribute);
    if (attributes.length && nounEnd <= this.position) return [createNoun(isNegated ? { excludedAttributes: attributes } : { attributes })];
    this.position = start;
    return [];
  }

  #parseRelations(subject) {
    const start = this.position;
    let predicate = this.parsePredicate();
    const isNegated = !predicate;
    if (!predicate && this.parseKeyword("without")) {
      this.parsePhrase("having");
      predicate = (!this.isAtSubject() && this.parsePredicate()) || WITH;
    } else if (!predicate && this.parseKeyword("not")) {
      this.skipAuxiliaries();
      predicate = this.parsePredicate();
    }
    if (!predicate) {
      this.position = start;
      return null;
    }

    let targets = this.#parseObjects(subject, predicate, isNegated);
    if (!targets.length) {
      if (predicate === WITH || (isNegated && this.isAtPredicate())) throw this.createError();
      predicate = allowAnyParticle(predicate);
      targets = [[isNegated ? negateNoun(OMITTED) : OMITTED]];
    } else if (isPossessive(predicate)) {
      const end = this.position;
      const inner = this.parsePredicate();
      if (inner && this.parseKeyword("pronoun")) predicate = { ...invertTerm(inner), word: `with (${inner.word} it)` };
      else this.position = end;
    }
    return combineOptions(targets).map((row) => createNoun({ links: row.map((target) => createLink(predicate, target)) }));
  }

  #parseObjects(subject, predicate, isVerbNegated) {
    let start = this.position;
    const isFirstNegated = isVerbNegated || this.parseNegation("no");
    let first = this.word === "(" ? this.parseNounOptions(isFirstNegated) : [];
    if (!first.length && this.isAtSubject()) first = [this.parseNoun()];
    if (!first.length) {
      this.position = start;
      return [];
    }

    const groups = [{ options: first, isNegated: isFirstNegated }];
    while (true) {
      start = this.position;
      const isAlternative = Boolean(this.parseKeyword("or"));
      const connective = isAlternative || this.parseKeyword("and");
      const isExcluded = !isAlternative && this.parseNegation("no");
      const { options, isNegated } = groups.at(-1);
      const noun = (connective || isExcluded) && this.isAtSubject() && this.parseNoun();
      if (!noun || !this.#continuesList(subject, predicate, options.at(-1), noun, start)) break;
      if (isAlternative) {
        addNounOption(options, noun, isNegated);
        continue;
      }
      if (connective === "but" && !isNegated && !isExcluded) throw this.createButError(start);
      if (isNegated && !isExcluded) checkException(options.at(-1), this.words[start], noun);
      const endsNegation = Boolean(noun.determiner && !options.at(-1).determiner) || connective === "but";
      if (isVerbNegated && endsNegation && !isExcluded) break;
      groups.push({ options: [noun], isNegated: isExcluded || (isNegated && !endsNegation) });
    }
    this.position = start;
    return groups.flatMap(({ options, isNegated }) => (isNegated ? options.map((noun) => [negateNoun(noun)]) : [options]));
  }

  #continuesList(subject, predicate, previous, noun, start) {
    const sharedCategories = intersect(previous.label.categories, noun.label.categories).filter((name) => name !== "animal");
    if (overlaps(this.words.slice(start, start + 2), KEYWORDS.no)) return sharedCategories.length > 0 && !this.#isAtModifier();
    if (!this.#isAtModifier()) {
      const isNewSubject = isAnimate(noun) && !isAnimate(previous) && !sharedCategories.length;
      if (!isNewSubject || overlaps(predicate.keys, grammar.LIST_PREDICATES)) return true;
      if (KEYWORDS.and.includes(this.words[start])) return false;
    } else if (sharedCategories.some((name) => !subject.label.categories.includes(name))) return true;
    else if (isAnimate(noun) || !isAnimate(subject)) return false;
    throw this.createAmbiguity(`“${noun.label.word}” may be an object of “${predicate.word}” or a new subject.`, start, start, ",");
  }
}
