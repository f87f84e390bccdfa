// Runs queries through the page's query engine. Reads {script, language, graphs, queries} as JSON from stdin.
const { script, language, graphs, queries } = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
const { parseQuery } = new Function(`"use strict"; ${script}; return createQueryEngine;`)()(language);

const views = graphs.map(({ objects: records, relations, tags }) => {
  const objects = records.map((record, index) => ({ attributes: [], ...record, part: `o${index}` }));
  const resolve = (relation, index) => (
    { ...relation, subject: objects[relation.subject], object: objects[relation.object], part: `r${index}` }
  );
  return { objects, relations: relations.map(resolve), tags };
});
const results = queries.map(parseQuery).map(({ text, error, suggestion, test, match }) => {
  const isHit = views.map((view) => Boolean(match(view)));
  require("node:assert").deepStrictEqual(views.map(test), isHit, text); // the facets count with `test`
  if (error) return { suggestion: suggestion ?? null };
  return { text, images: graphs.filter((_, index) => isHit[index]).map(({ image }) => image) };
});
console.log(JSON.stringify(results));
