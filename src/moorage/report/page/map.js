// The map: a row for each namespace or release, a column for each stage.

const drawn = [...nodes.keys()].filter((id) => !nodes[id].barrier);
const nodesOf = Map.groupBy(drawn, objectOf);
const roomy = drawn.length <= 40;
const GUTTER = roomy ? 24 : 12;
const HEADING = 60;
const NARROWEST = 6; // cells: room for a column's heading
const spots = new Map();
const lit = svg("g", { id: "lit" });
const cell = roomy ? { width: 132, height: 36, gap: 8 } : { width: 10, height: 10, gap: 2 };

function curve(parent, child) {
  const [from, to] = [spots.get(parent), spots.get(child)];
  const [x1, y1, x2, y2] = [from.x + cell.width, from.y + cell.height / 2, to.x, to.y + cell.height / 2];
  const middle = (x1 + x2) / 2;
  return svg("path", { d: `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}` });
}

function spot(id, x, y) {
  const node = nodes[id];
  const label = roomy && svg("foreignObject", { x: x + 6, y: y + 3, width: cell.width - 10, height: cell.height - 3 },
    html("div", { class: "label dim" }, node.kind), html("div", { class: "label" }, node.name));
  const shape = svg("a", { href: `#o${id}`, tabindex: -1, class: `${node.colour ?? ""} ${critical.has(id) ? "on-path" : ""}` },
    svg("title", {}, title(node)), svg("rect", { x, y, width: cell.width, height: cell.height, rx: roomy ? 5 : 2 }), label);
  spots.set(id, { x, y, shape });
  return shape;
}

/** Where each stage's column starts, and how many cells fit across it. Fuller ones get more of the spare width. */
function layOutColumns(left) {
  const stages = [...Map.groupBy(drawn, (id) => nodes[id].stage)].sort(([a], [b]) => a - b);
  const room = map.parentElement.clientWidth - left - stages.length * GUTTER;
  if (roomy) cell.width = Math.max(100, Math.min(190, room / stages.length - cell.gap));
  const pitch = cell.width + cell.gap;
  const spare = Math.max(0, room / pitch - stages.length * NARROWEST);
  let x = left;
  return new Map(stages.map(([stage, ids]) => {
    const across = roomy ? 1 : NARROWEST + Math.floor((spare * ids.length) / drawn.length);
    const start = x;
    x += across * pitch + GUTTER;
    return [stage, { start, across, end: x - GUTTER, ids }];
  }));
}

function columnHeading([stage, { start, end, ids }]) {
  const kinds = [...Map.groupBy(ids, (id) => nodes[id].kind)].sort(([, a], [, b]) => b.length - a.length);
  const main = kinds.slice(0, 2).map(([kind, some]) => `${some.length} ${kind.replace("CustomResourceDefinition", "CRD")}`);
  return svg("foreignObject", { class: "heading", x: start, width: end - start + GUTTER - 4, height: HEADING },
    html("div", { class: "label" }, html("b", {}, `Stage ${stage}`)),
    html("div", { class: "label" }, `${ids.length} object${ids.length === 1 ? "" : "s"}`),
    main.map((text) => html("div", { class: "label dim", title: text }, text)));
}

const parentsOf = (id) => neighbours(id, "parents").filter((link) => !link.dropped).map((link) => link.id);

/** A node's parents, less those that another parent waits for: a line from its Namespace to every object hides the order. */
function nearestParents(id) {
  const implied = new Set(parentsOf(id).flatMap(parentsOf));
  for (const each of implied) for (const parent of parentsOf(each)) implied.add(parent);
  return parentsOf(id).filter((parent) => !implied.has(parent));
}

function lightCriticalPath() {
  const visible = paths.map((path) => path.filter((id) => spots.has(id)));
  const pairs = visible.flatMap((path) => path.slice(1).map((id, place) => [path[place], id]));
  lit.replaceChildren(...pairs.filter(([parent, child]) => spots.get(parent).x < spots.get(child).x).map((pair) => curve(...pair)));
}

function drawMap() {
  map.replaceChildren();
  const left = Math.max(100, Math.min(220, 16 + 6.5 * Math.max(...groups.map(({ name }) => name.length))));
  const columns = layOutColumns(left);
  const shapes = [];
  let top = HEADING;
  for (const { name, ids } of groups) {
    let bottom = top + 22;
    for (const [stage, some] of Map.groupBy(ids.flatMap((id) => nodesOf.get(id)), (id) => nodes[id].stage)) {
      const { start, across } = columns.get(stage);
      for (const [place, id] of some.entries()) {
        const y = top + 6 + Math.floor(place / across) * (cell.height + cell.gap);
        shapes.push(spot(id, start + (place % across) * (cell.width + cell.gap), y));
        bottom = Math.max(bottom, y + cell.height + 6);
      }
    }
    map.append(svg("svg", { y: top, width: left - 8, height: 22 }, svg("text", { y: 15, class: "scale" }, name)));
    map.append(svg("line", { class: "tick", x2: "100%", y1: top, y2: top }));
    top = bottom;
  }
  const all = roomy ? [...spots.keys()] : [];
  const lines = all.flatMap((id) => nearestParents(id).map((parent) => curve(parent, id)));
  const size = { width: ([...columns.values()].at(-1)?.end ?? 0) + GUTTER, height: top, class: roomy ? "roomy" : "" };
  fill(map, size, [[...columns].map(columnHeading), lines, roomy && lit, shapes, !roomy && lit]);
  paint();
}

let chosen; // the number of the chosen node, which a new search clears

/** Lights the chosen object and its neighbours, or else what the search found, or else the critical path. */
function paint() {
  const sides = chosen === undefined ? [] : ["parents", "children"].map((side) => neighbours(chosen, side).map((link) => link.id));
  const near = new Set([chosen, ...sides.flat()]);
  lit.replaceChildren();
  if (sides.length) fill(lit, {}, [sides[0].map((id) => curve(id, chosen)), sides[1].map((id) => curve(chosen, id))]);
  else if (!search.value.trim()) lightCriticalPath();
  for (const [id, { shape }] of spots) {
    shape.classList.toggle("faded", sides.length ? !near.has(id) : entries.get(objectOf(id)).hidden);
    shape.classList.toggle("chosen", id === chosen);
  }
}
