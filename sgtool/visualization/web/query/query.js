// Compiling one alternative of a query to nodes and edges. A node is a noun whose links are all the conditions on its object.

const requireOne = (link) => ({ ...link, target: { ...link.target, minCount: Math.min(link.target.minCount, 1) } });
const invertLink = (link, subject) => ({ predicate: invertTerm(link.predicate), target: { ...subject, isAnonymous: true } });
const isIndefinite = (noun) => ["a", "an"].includes(noun.determiner);
const isDistinct = (noun) => ["another", "other"].includes(noun.determiner);

function invertClause(clause) {
  const [link, ...otherLinks] = clause.links;
  if (!link || otherLinks.length || hasCount(clause) || link.target.isAnonymous || hasCount(link.target)) return clause;
  return extendNoun(link.target, createNoun({ links: [invertLink(link, { ...clause, links: [] })] }));
}

function canReferTo(noun, node) {
  if (getTermId(noun.label) !== getTermId(node.label) || ![null, node.number].includes(noun.number)) return false;
  const [first, second] = [noun, node].map(({ attributes }) => unique(attributes.map(getTermId)).sort().join("\t"));
  return !first || !second || first === second;
}

class QueryBuilder {
  nodes = [];
  edges = [];
  constraints = [];
  #subjects = [];
  #listed = [];
  #clauseStart = 0;

  addClause(original) {
    const clause = original.isAnonymous ? invertClause(original) : original;
    if (clause.isAnonymous) {
      this.constraints.push(clause);
      return;
    }
    if (clause.maxCount < Infinity) {
      this.constraints.push({ ...clause, minCount: 0, links: clause.minCount > 1 ? clause.links.map(requireOne) : clause.links });
    }
    const isListed = !clause.links.length && clause.number === null;
    const excluded = isListed ? this.#listed : [];
    const subjects = this.#resolve(clause, isIndefinite(clause) ? this.#subjects : excluded);
    this.#subjects.push(...subjects);
    if (isListed) this.#listed.push(...subjects);
    this.#clauseStart = this.edges.length;
    this.#addModifiers(clause, subjects);
  }

  #addModifiers(noun, nodes) {
    for (const node of nodes) node.excludedAttributes.push(...noun.excludedAttributes);
    for (const link of nodes.length ? noun.links : []) {
      if (link.target.maxCount < Infinity) {
        for (const node of nodes) node.links.push({ ...link, target: { ...link.target, minCount: 0 } });
      }
      if (link.target.minCount) this.#addLink(noun, nodes, link);
    }
  }

  #addLink(noun, subjects, link) {
    const { target, predicate } = link;
    if (target.isAnonymous || this.#mayBeShared(target, subjects)) {
      for (const subject of subjects) subject.links.push(link);
      return;
    }
    const targets = this.#resolve(target, subjects);
    let pairs = product([subjects, targets]);
    if (subjects.length === 1) {
      // Redundant, but it removes hopeless candidates before the backtracking search.
      subjects[0].links.push({ predicate, target: createNoun({ label: target.label, minCount: target.minCount }) });
    } else if (target.number === null) {
      pairs = subjects.slice(0, targets.length).map((subject, index) => [subject, targets[index]]);
      for (const subject of subjects.slice(targets.length)) subject.links.push(requireOne(link));
      const source = createNoun({ label: noun.label, attributes: noun.attributes });
      for (const node of targets.slice(subjects.length)) node.links.push(invertLink(link, source));
    }
    this.edges.push(...pairs.map(([subject, node]) => ({ subject, predicate, target: node })));
    this.#addModifiers(target, targets);
  }

  #mayBeShared(target, subjects) {
    if (target.number !== null || target.determiner === "the" || isDistinct(target) || target.label.word === WILDCARD) return false;
    const edges = isWearable(target) || isIndefinite(target) ? this.edges : this.edges.slice(this.#clauseStart);
    return edges.some((edge) => !subjects.includes(edge.subject) && !subjects.includes(edge.target) && canReferTo(target, edge.target));
  }

  #resolve(noun, otherNodes) {
    const isWildcard = noun.label.keys.includes(WILDCARD);
    let excluded = otherNodes;
    if (noun.number !== null) excluded = [];
    else if (isDistinct(noun) || isWildcard) excluded = this.nodes;
    const nodes = this.nodes.filter((node) => !excluded.includes(node) && canReferTo(noun, node)).slice(0, noun.minCount);
    for (const node of nodes) if (!node.attributes.length) node.attributes = noun.attributes;
    while (nodes.length < noun.minCount) {
      const sameLabelCount = this.nodes.filter((node) => getTermId(node.label) === getTermId(noun.label)).length;
      const number = noun.number ?? (isWildcard ? null : sameLabelCount + 1);
      nodes.push(createNoun({ label: noun.label, attributes: noun.attributes, number }));
      this.nodes.push(nodes.at(-1));
    }
    return nodes;
  }
}

function compileClauses(clauses) {
  const builder = new QueryBuilder();
  for (const clause of clauses) builder.addClause(clause);
  return builder;
}
