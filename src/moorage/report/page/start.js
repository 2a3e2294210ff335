// The links and keys of the whole page, and its first drawing.

/** Shows what the address names: a node (`#o12`), a change (`#c3`), a release (`#r0-2`) or all releases. */
function followAddress() {
  const target = document.getElementById(location.hash.slice(1));
  const id = Number(location.hash.match(/^#o(\d+)$/)?.[1]);
  if (nodes[id] && !nodes[id].barrier) choose(id);
  else if (changes.includes(target)) chooseChange(target);
  else if (target && (target === review || releases.includes(target))) chooseRelease(target);
}

function onClick(event) {
  const link = event.target.closest("a");
  const address = link?.getAttribute("href");
  if (link?.dataset.search) {
    search.value = link.dataset.search;
    filterObjects();
    search.focus({ preventScroll: true });
    search.closest(".card").scrollIntoView({ block: "nearest" });
    event.preventDefault();
  } else if (link && map.contains(link)) {
    history.pushState(null, "", address);
    choose(Number(address.slice(2)), { stay: true });
    event.preventDefault();
  } else if (address === location.hash && /^#([ocr]\d|all-)/.test(address)) {
    followAddress(); // the address stays the same, so no hashchange will follow
    event.preventDefault();
  }
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
}

/** The search box of the section that the reader is at, or else the one that suits the report. */
function nearestSearch() {
  const places = [document.activeElement, document.querySelector(":target"), document.elementFromPoint(innerWidth / 2, innerHeight / 2)];
  const section = places.map((place) => place?.closest("section")).find((each) => each?.querySelector("input") && isInView(each));
  return section?.querySelector("input") ?? document.querySelector("input[data-main]") ?? search;
}

function onKey(event) {
  if (event.key === "/" && !event.target.matches("input")) {
    const box = nearestSearch();
    box.focus();
    box.select();
    event.preventDefault();
  } else if (onObjectsKey(event) || onChangesKey(event)) {
    event.preventDefault();
  }
}

drawMap();
if (critical.size) describe(paths.flat().at(-1));
search.value = objectQuery.get();
if (search.value) filterObjects();
if (changeSearch) restoreChanges();
// After a reload, a search that hides the change in the address is the later of the two choices.
if (!document.querySelector(".change[hidden]:target")) followAddress();
addEventListener("hashchange", followAddress);
addEventListener("keydown", onKey);
addEventListener("click", onClick);
addEventListener("resize", drawMap);
search.addEventListener("input", filterObjects);
document.getElementById("theme").addEventListener("click", switchTheme);
