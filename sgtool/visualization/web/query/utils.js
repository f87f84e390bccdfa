// Operations on arrays and objects that Python has built in.

const unique = (items) => [...new Set(items)];
const intersect = (first, second) => first.filter((item) => second.includes(item));
const overlaps = (first, second) => first.some((item) => second.includes(item));
const product = (lists) => lists.reduce((rows, list) => rows.flatMap((row) => list.map((item) => [...row, item])), [[]]);
const getOwn = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

/** Cache the result of `compute` for each argument: an immutable object, or with a Map as `results`, any value. */
function memoize(compute, results = new WeakMap()) {
  return (key) => {
    const result = results.get(key);
    return result === undefined ? results.set(key, compute(key)).get(key) : result;
  };
}
