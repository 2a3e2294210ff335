// Choosing a release, and searching the changes.

const changeSearch = document.getElementById("change-search"); // A report that lists no change has none.
const review = document.getElementById("all-releases");
const inReview = (selector) => [...(review?.querySelectorAll(selector) ?? [])];
const changes = inReview(".change");
const releases = inReview(".release");
const releaseLinks = [...document.querySelectorAll("#release-list a")];
const [changeQuery, releaseName] = ["change search", "release"].map(rememberedHere);
const openAtFirst = new Map(inReview("details").map((fold) => [fold, fold.open]));
const searchTexts = new Map();
const MOST_UNFOLDED = 10; // of the changes that a search finds
const LONGEST_UNFOLDED = 4000; // characters
const MOST_MARKS = 200; // in one change
let chosenRelease;

function searchTextOf(change) {
  if (!searchTexts.has(change)) {
    searchTexts.set(change, `${change.closest(".release")?.dataset.name ?? ""} ${change.textContent}`.toLowerCase());
  }
  return searchTexts.get(change);
}

/** The places in an element's text where one of the words stands. */
function placesOf(words, element) {
  const pattern = new RegExp(words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "gi");
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const places = [];
  while (texts.nextNode()) {
    for (const found of texts.currentNode.data.matchAll(pattern)) {
      const place = new Range();
      place.setStart(texts.currentNode, found.index);
      place.setEnd(texts.currentNode, found.index + found[0].length);
      if (places.push(place) === MOST_MARKS) return places;
    }
  }
  return places;
}

function unfold(element) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

/** Unfolds the first changes found and marks the words in them. A long diff is slow to draw, so it waits for Enter. */
function markFound(words, found) {
  const marks = new Highlight();
  for (const change of words.length ? found.slice(0, MOST_UNFOLDED) : []) {
    const places = placesOf(words, change);
    for (const place of places) marks.add(place);
    if (searchTextOf(change).length <= LONGEST_UNFOLDED) unfold(places[0]?.startContainer.parentElement ?? change);
  }
  CSS.highlights.set("found", marks);
}

/** Shows the changes of the chosen release, or of all, that have every word of the search. */
function filterChanges() {
  const words = wordsOf(changeSearch.value);
  changeQuery.set(changeSearch.value);
  releaseName.set(chosenRelease?.dataset.name ?? "");
  const among = changes.filter((change) => !chosenRelease || chosenRelease.contains(change));
  const found = among.filter((change) => words.every((word) => searchTextOf(change).includes(word)));
  const shown = new Set(found);
  for (const change of changes) change.hidden = !shown.has(change);
  for (const [fold, open] of openAtFirst) fold.open = open && !(words.length && fold.matches(".change"));
  for (const holder of inReview(".part, .release, .group")) {
    holder.hidden = !holder.querySelector(".change:not([hidden])");
    if (!holder.hidden && (words.length || holder === chosenRelease)) holder.open = true;
  }
  for (const overview of inReview(".overview")) {
    overview.hidden = words.length > 0 || (Boolean(chosenRelease) && overview.matches(".of-all"));
  }
  for (const link of releaseLinks) {
    link.ariaCurrent = link.hash === `#${(chosenRelease ?? review).id}` ? "true" : null;
  }
  markFound(words, found);
  const where = chosenRelease ? ` in ${chosenRelease.querySelector("h3").textContent}` : "";
  document.getElementById("changes-found").textContent = words.length ? `${found.length} of ${among.length} changes${where} match` : "";
}

function focusOn(element) {
  (element.querySelector(":scope > summary") ?? element).focus({ preventScroll: true });
}

/** Shows one release's changes, or with `review` those of all. */
function chooseRelease(element) {
  chosenRelease = element === review ? undefined : element;
  filterChanges();
  element.scrollIntoView();
  focusOn(element);
}

/** Shows one change, even if the search or the chosen release hides it. */
function chooseChange(change) {
  if (change.hidden) {
    changeSearch.value = "";
    chosenRelease &&= change.closest(".release");
    filterChanges();
  }
  unfold(change);
  change.scrollIntoView();
  focusOn(change);
}

/** Goes to the first change whose title has the words, or else to the first match within a diff. */
function chooseFirstFound() {
  const words = wordsOf(changeSearch.value);
  const missingFromTitle = (change) => {
    const text = (change.querySelector("summary") ?? change).textContent.toLowerCase();
    return words.filter((word) => !text.includes(word));
  };
  const found = changes.filter((each) => !each.hidden);
  const change = found.find((each) => !missingFromTitle(each).length) ?? found[0];
  if (!change) return;
  chooseChange(change);
  const inBody = missingFromTitle(change);
  const [place] = inBody.length ? placesOf(inBody, change) : [];
  if (!place) return;
  unfold(place.startContainer.parentElement);
  const { top } = place.getBoundingClientRect();
  if (top > innerHeight * 0.8) scrollBy(0, top - innerHeight / 2);
}

/** Enter goes to the first change found, and the arrow keys move through the releases. Returns whether the key did either. */
function onChangesKey({ key, target }) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  const stops = [changeSearch, ...releaseLinks];
  if (key === "Enter" && target === changeSearch) chooseFirstFound();
  else if (step && stops.includes(target)) stops[stops.indexOf(target) + step]?.focus();
  else return false;
  return true;
}

function restoreChanges() {
  changeSearch.value = changeQuery.get();
  chosenRelease = releases.find((release) => release.dataset.name === releaseName.get());
  filterChanges();
  changeSearch.addEventListener("input", filterChanges);
}
