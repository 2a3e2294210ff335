// Choosing an object, and searching the list of them.

const objectQuery = rememberedHere("object search");

/** Shows a node. A choice on the map must `stay` where it is, so the line under the map names it and leads to the panel. */
function choose(id, { stay = false } = {}) {
  const [parents, children] = describe(id);
  document.getElementById("picked").replaceChildren(
    html("b", {}, title(nodes[id])), ` waits for ${parents.length}, and is waited for by ${children.length}. `,
    html("a", { href: `#o${id}` }, "See why"));
  chosen = id;
  paint();
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const entry = entries.get(objectOf(id));
  entry.setAttribute("aria-current", "true");
  entry.parentElement.open = true;
  if (!list.contains(document.activeElement)) list.scrollTop = entry.offsetTop - list.clientHeight / 2;
  if (stay) return;
  const { x, y } = spots.get(id);
  const frame = map.parentElement;
  frame.scrollTo(x - frame.clientWidth / 2, y - frame.clientHeight / 2);
  panel.scrollIntoView({ block: "nearest" });
  if (!list.contains(document.activeElement)) panel.focus({ preventScroll: true });
}

const lower = (texts) => texts.filter(Boolean).map((text) => text.toLowerCase());

/** What the page calls an object, apart from its name. */
function tagsOf(id) {
  const { state, family, tags = [] } = nodes[id];
  return lower([state, family, ...tags, ...(nodesOf.get(id).some((each) => critical.has(each)) ? ["critical path", "longest chain"] : [])]);
}

/** Whether the words are an object's whole name: alone, or after its kind, its namespace or both. */
function isNamed({ kind, namespace, name }, query) {
  return [[], [kind], [namespace], [kind, namespace]].some((first) => wordsOf([...first, name].join(" ")).join(" ") === query);
}

function filterObjects() {
  objectQuery.set(search.value);
  const words = wordsOf(search.value);
  const query = words.join(" ");
  const exact = new Set([...entries.keys()].filter((id) => isNamed(nodes[id], query)));
  let count = 0;
  for (const [id, entry] of entries) {
    const node = nodes[id];
    const text = lower([title(node), node.release, node.cluster, ...tagsOf(id)]).join(" ");
    // Word by word, "stage 3" and "to update" would find names that happen to hold them.
    const isFound = /^stage \d+$/.test(query) ? nodesOf.get(id).some((each) => query === `stage ${nodes[each].stage}`) :
      /^to \w+$/.test(query) ? tagsOf(id).some((tag) => tag.startsWith(query)) : words.every((word) => text.includes(word));
    entry.hidden = !(isFound || exact.has(id));
    count += !entry.hidden;
  }
  const isExact = ({ ids }) => ids.some((id) => exact.has(id));
  for (const { element, open, ids } of groups.toSorted((a, b) => isExact(b) - isExact(a))) {
    list.append(fill(element, {}, ids.toSorted((a, b) => exact.has(b) - exact.has(a)).map((id) => entries.get(id))));
    element.hidden = ids.every((id) => entries.get(id).hidden);
    element.open = words.length > 0 || open;
  }
  list.scrollTop = 0;
  document.getElementById("found").textContent = words.length ? `${count} of ${entries.size} match` : "";
  chosen = undefined;
  paint();
}

/** Enter chooses the first object found, and the arrow keys move through the list. Returns whether the key did either. */
function onObjectsKey({ key, target }) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (key === "Enter" && target === search) {
    list.querySelector("a:not([hidden])")?.click();
    return true;
  }
  if (!step || !(target === search || list.contains(target))) return false;
  const stops = [search, ...list.querySelectorAll("details:not([hidden]) summary, details[open] a:not([hidden])")];
  stops[stops.indexOf(target) + step]?.focus();
  return true;
}
