"use strict";
// What the reader chose, kept across a reload. A viewer that sandboxes the page denies it storage, and then nothing is kept.

function remembered(storage, key) {
  return {
    get() {
      try {
        return window[storage].getItem(key) ?? "";
      } catch {
        return "";
      }
    },
    set(value) {
      try {
        window[storage].setItem(key, value);
      } catch {
        // The choice still holds until the reload.
      }
    },
  };
}

/** A choice that holds for this report in this tab. */
const rememberedHere = (name) => remembered("sessionStorage", `moorage ${name} ${location.pathname}`);
