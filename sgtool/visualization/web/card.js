// A card shows a photo beside its diagram. Object 3 is the part "o3" and relation 5 the part "r5"; every element
// that draws a part has that name as a class and in `data-part`.

const MARK_SYMBOLS = { correct: "✓", wrong: "✗", missed: "○" };
const PHOTO_PARTS = ".box, .box-label";

const getRelationParts = (relation) => [relation.part, relation.subject.part, relation.object.part];
const getBoxArea = ({ box: [left, top, right, bottom] }) => (right - left) * (bottom - top);
const formatPercent = (fraction) => `${100 * fraction}%`;

/** Format a relation with the `field` of its objects: "name" (person 2) or "label" (person). */
const formatTriplet = ({ subject, predicate, object }, field) => `${subject[field]} ${predicate} ${object[field]}`;

/** Parse a graph's { altText, imageUrl, svg }, which is deferred because it is most of the file. */
const parseMedia = (graph) => JSON.parse(graph.mediaElement.textContent);

/** Return an article element with the extra properties `graph`, `boxLabels` and `visibleRelations`. */
function createCard(graph) {
  const card = cloneTemplate("article");
  const media = parseMedia(graph);
  select(".title", card).textContent = graph.title;
  select(".scene-tags", card).textContent = graph.tags.join(", ");
  select(".note", card).textContent = graph.note;
  select(".notice", card).textContent = graph.imageError;
  const boxLabels = renderPhoto(select(".photo", card), graph, media);
  renderDiagram(select(".graph", card), graph, media);
  return Object.assign(card, { graph, boxLabels, visibleRelations: [] });
}

/** Fill `photo` with the image, boxes and labels. Return the { element, box } of the labels to position. */
function renderPhoto(photo, graph, { imageUrl, altText }) {
  photo.hidden = !graph.aspectRatio;
  photo.style.setProperty("--aspect-ratio", graph.aspectRatio);
  if (imageUrl) photo.append(Object.assign(new Image(), { src: imageUrl, alt: altText }));

  function appendPart(className, object, text) {
    const element = photo.appendChild(createElement("div", `${className} ${object.part}`, text));
    element.dataset.part = object.part;
    element.style.setProperty("--color", object.color);
    element.ariaHidden = true; // the diagram has the same information
    return element;
  }

  const boxedObjects = graph.objects.filter(({ box }) => box);
  // Small boxes come last, so that they lie on top and receive clicks.
  for (const object of boxedObjects.toSorted((a, b) => getBoxArea(b) - getBoxArea(a))) {
    const [left, top, right, bottom] = object.box;
    const element = appendPart("box", object);
    element.classList.toggle("missed", object.isMissed);
    element.style.inset = [top, 1 - right, 1 - bottom, left].map(formatPercent).join(" ");
  }
  const labeledObjects = graph.labeledIndices.map((index) => graph.objects[index]);
  const boxLabels = labeledObjects.map((object) => ({
    element: appendPart("box-label", object, object.name),
    box: object.box,
  }));
  for (const object of boxedObjects.filter((object) => !labeledObjects.includes(object))) {
    const element = appendPart("box-label overlapping", object, object.name);
    Object.assign(element.style, { left: formatPercent(object.box[0]), top: formatPercent(object.box[1]) });
  }
  return boxLabels;
}

function renderDiagram(container, graph, media) {
  container.innerHTML = media.svg;
  const svg = select("svg", container);
  const { width, height } = svg.viewBox.baseVal;
  svg.style.setProperty("--width", width);
  svg.style.setProperty("--aspect-ratio", width / height);
  for (const path of selectAll(".edge path", svg)) {
    path.parentNode.appendChild(path.cloneNode()).classList.add("hit-area");
  }
  const accessibleNames = new Map([
    ...graph.objects.map((object) => [object.part, object.name]),
    ...graph.relations.map((relation) => [relation.part, formatTriplet(relation, "name")]),
  ]);
  for (const element of selectAll(".node, .edge", svg)) {
    const part = element.classList[1];
    if (!part) continue; // the placeholder of an empty graph
    element.dataset.part = part;
    if (element.matches(".node")) {
      Object.assign(element, { tabIndex: 0, role: "button", ariaLabel: accessibleNames.get(part) });
    }
  }
}

/** Hide the parts that `view` lacks. Fade those that the query did not match or that lost all relations. */
function applyView(card, { objects, relations, matchedParts }) {
  const visibleParts = new Set([...objects, ...relations].map(({ part }) => part));
  const originallyConnected = new Set(card.graph.relations.flatMap(getRelationParts));
  const connected = new Set(relations.flatMap(getRelationParts));
  for (const element of selectAll("[data-part]", card)) {
    const { part } = element.dataset;
    const isDisconnected = originallyConnected.has(part) && !connected.has(part);
    element.classList.toggle("filtered-out", !visibleParts.has(part));
    element.classList.toggle("unmatched", matchedParts.size > 0 && !matchedParts.has(part));
    element.classList.toggle("disconnected", isDisconnected && !matchedParts.has(part));
  }
  renderMarkCounts(card, visibleParts);
  card.visibleRelations = relations;
}

function renderMarkCounts(card, visibleParts) {
  const markedRelations = card.graph.relations.filter(({ mark }) => mark);
  if (!markedRelations.length) return;
  const counts = { correct: 0, wrong: 0, missed: 0 };
  for (const { mark, part } of markedRelations) {
    if (visibleParts.has(part)) counts[mark]++;
    else if (mark !== "wrong") counts.missed++; // a true relation that is filtered out counts as missed
  }
  const legend = Object.entries(MARK_SYMBOLS).map(([mark, symbol]) =>
    createElement("span", mark, `${symbol} ${counts[mark]} ${mark}`),
  );
  select(".marks", card).replaceChildren(...legend);
}

/**
 * Highlight `selectedPart`, or `hoveredPart` if that is not visible. A relation includes its subject and
 * object. An object includes its relations in the diagram, but only its own box in the photo.
 */
function highlightPart(card, selectedPart, hoveredPart) {
  const elements = selectAll("[data-part]", card);
  const isVisible = (part) => elements.some((element) => element.dataset.part === part && !element.matches(".filtered-out"));
  const activePart = [selectedPart, hoveredPart].find(isVisible);
  const incidentParts = card.visibleRelations.map(getRelationParts).filter((parts) => parts.includes(activePart));
  const diagramParts = new Set([activePart, ...incidentParts.flat()]);
  const photoParts = activePart?.startsWith("o") ? new Set([activePart]) : diagramParts;
  card.classList.toggle("has-highlight", Boolean(activePart));
  for (const element of elements) {
    const { part } = element.dataset;
    element.classList.toggle("highlighted", (element.matches(PHOTO_PARTS) ? photoParts : diagramParts).has(part));
    if (element.matches(".node")) element.ariaPressed = part === selectedPart;
  }
}

/** As `compute_label_positions` in overlay.py. A label without a free position shows only when highlighted. */
function positionBoxLabels(cards) {
  const getSize = (element) => [element.offsetWidth, element.offsetHeight];
  const isFaded = ({ element }) => element.matches(".disconnected");
  // Read all sizes before the first write, which would force another layout.
  const measurements = cards.map((card) => ({
    frameSize: getSize(select(".photo", card)),
    labels: card.boxLabels
      .filter(({ element }) => element.offsetWidth)
      .sort((a, b) => isFaded(a) - isFaded(b)) // a faded label must not displace another
      .map((label) => ({ ...label, size: getSize(label.element) })),
  }));
  for (const { frameSize, labels } of measurements) {
    const occupied = [];
    for (const { element, box, size } of labels) {
      const candidates = listLabelCandidates(box, size, frameSize);
      const free = candidates.find((candidate) => !occupied.some((other) => boxesIntersect(candidate, other)));
      if (free) occupied.push(free);
      const [left, top] = free ?? candidates[0];
      element.classList.toggle("overlapping", !free);
      Object.assign(element.style, { left: `${left}px`, top: `${top}px` });
    }
  }
}

/** Return the rectangles, in pixels and best first, that a label may take at the normalized `box`. */
function listLabelCandidates(box, [width, height], frameSize) {
  const clamp = (value, max) => Math.max(0, Math.min(Math.round(value), max));
  const [left, top, right, bottom] = box.map((fraction, index) => fraction * frameSize[index % 2]);
  const xValues = [left, right - width, right, left - width];
  const yValues = [top - height, top, bottom, bottom - height];
  for (let y = top + height; y < bottom; y += height) yValues.push(y);
  return xValues
    .flatMap((x) => yValues.map((y) => [clamp(x, frameSize[0] - width), clamp(y, frameSize[1] - height)]))
    .map(([x, y]) => [x, y, x + width, y + height]);
}

function boxesIntersect(a, b) {
  return a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
}
