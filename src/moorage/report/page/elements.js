"use strict";
// The report's data and elements. Text reaches the page only as text nodes, never as markup.

const { nodes, edges, paths } = JSON.parse(document.getElementById("data").textContent);
const [search, list, panel, map] = ["search", "objects", "neighbours", "map"].map((id) => document.getElementById(id));
const entries = new Map([...list.querySelectorAll("a")].map((entry) => [Number(entry.dataset.node), entry]));
const groups = [...list.children].map((element) => ({
  element,
  open: element.open,
  name: element.querySelector("summary span").textContent,
  ids: [...element.querySelectorAll("a")].map((entry) => Number(entry.dataset.node)),
}));
/** The object that a node stands for. A hook's second run has a node of its own, but no entry in the list. */
const objectOf = (id) => nodes[id].repeats ?? id;
const hasMap = !document.getElementById("atlas").hidden;
const title = (node) => `${node.kind} ${node.namespace ? `${node.namespace}/` : ""}${node.name}`;
const critical = new Set(paths.flat());

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS(map.namespaceURI, tag), attributes, children);
const wordsOf = (text) => text.toLowerCase().split(/[\s/]+/).filter(Boolean);
