// The panel that describes one object: what it waits for, and what waits for it.

const links = { parents: nodes.map(() => []), children: nodes.map(() => []) };
for (const [parent, child, why, dropped] of edges) {
  links.parents[child].push({ id: parent, why, dropped });
  links.children[parent].push({ id: child, why, dropped });
}

/** The objects on one side of a node. A barrier stands for those behind it, and the reason is the one given to the waiter. */
function neighbours(id, side) {
  const found = new Map();
  const pending = [...links[side][id]];
  for (const link of pending) {
    if (found.has(link.id)) continue;
    found.set(link.id, link);
    if (!nodes[link.id].barrier) continue;
    for (const next of links[side][link.id]) {
      pending.push({ id: next.id, why: side === "parents" ? link.why : next.why, dropped: link.dropped || next.dropped });
    }
  }
  return [...found.values()].filter((link) => !nodes[link.id].barrier && link.id !== id);
}

const FEW = 3;
const anchor = (id) => html("a", { href: `#o${id}` }, title(nodes[id]));
const reason = ({ why, dropped }) => html("small", {}, dropped ? `dropped to avoid a cycle; ${why}` : why);

function neighbour(link, mark) {
  const { release } = nodes[link.id];
  return html("li", { class: mark ? "last" : link.dropped ? "dropped" : "" },
    anchor(link.id), release && html("small", {}, `release ${release}`), reason(link), mark && html("b", {}, mark));
}

/** The wait that mattered comes first. Many of one kind with one reason are folded. */
function sideOf(heading, found, waiter) {
  const last = found.find((link) => link.id === waiter?.last);
  const alike = Map.groupBy(found.filter((link) => link !== last), (link) => [nodes[link.id].kind, link.why, link.dropped].join());
  const items = [...alike.values()].flatMap((some) => some.length <= FEW ? some.map((link) => neighbour(link)) :
    html("li", { class: some[0].dropped ? "dropped" : "" }, html("details", {},
      html("summary", {}, `${some.length} ${nodes[some[0].id].kind}`, reason(some[0])), some.map((link) => anchor(link.id)))));
  if (last) items.unshift(neighbour(last, waiter.started ? `The last to hold, at ${waiter.started}` : found.length > 1 && "Probably the last to hold"));
  return html("div", {},
    html("h4", {}, `${heading} `, html("small", {}, String(found.length))),
    found.length ? html("ul", {}, items) : html("p", { class: "dim" }, "Nothing"));
}

function describe(id) {
  const node = nodes[id];
  const [parents, children] = [neighbours(id, "parents"), neighbours(id, "children")];
  const facts = [node.release && `release ${node.release}`, node.cluster, hasMap && `stage ${node.stage}`, node.origin, node.hook, node.timing];
  // The graph has no edges between phases or between deletions, so such a wait is told apart from the neighbours.
  const hasOtherWait = node.why && !parents.some((link) => link.id === node.last);
  panel.replaceChildren();
  fill(panel, {}, [
    html("h3", {}, `${title(node)} `, node.state && html("span", { class: `badge ${node.colour ?? "dim"}` }, node.state)),
    html("small", {}, facts.filter(Boolean).join(" · ")),
    hasOtherWait && html("p", {}, "Waited for ", anchor(node.last), " ", html("small", {}, node.why)),
    node.change !== undefined && html("p", {}, html("a", { href: `#c${node.change}` }, "See its change")),
    node.lines && html("pre", {}, node.lines.join("\n")),
    hasMap && html("div", { class: "sides" }, sideOf("Waits for", parents, node), sideOf("Waited for by", children)),
  ]);
  return [parents, children];
}
