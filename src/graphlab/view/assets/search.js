// Finding a node, a module or a tensor by name.

import { html, setText } from "./dom.js";
import { sheetOf } from "./moment.js";

/** @param {Store} store */
export function searchBox(store) {
  const { scene } = store;
  const count = html("span", { class: "matches", role: "status" });
  /** @type {number[]} */
  let matches = [];
  let position = 0;

  /** @param {string} query */
  function find(query) {
    /** @type {number[]} */
    const found = [];
    scene.items.forEach((item, number) => {
      const names = [item.label, item.name, item.module, ...(item.saved ?? []).map((s) => s.name)];
      const matching = names.some((name) => name?.toLowerCase().includes(query));
      if (matching && item.parent != null) found.push(number);
    });
    /** @param {number} number */
    const elsewhere = (number) => +(sheetOf(scene, number) !== store.now.sheet);
    /** @param {number} number */
    const inexact = (number) => +(scene.items[number].label.toLowerCase() !== query);
    return found.sort((a, b) => elsewhere(a) - elsewhere(b) || inexact(a) - inexact(b));
  }

  // Typing only counts, since every partial name would otherwise unfold a box of its own.
  function oninput() {
    const query = input.value.trim().toLowerCase();
    matches = query ? find(query) : [];
    position = -1;
    setText(count, query && (matches.length ? `${matches.length} found ↵` : "none"));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown({ key, shiftKey }) {
    if (key !== "Enter" || !matches.length) return;
    position = shiftKey ? (position > 0 ? position : matches.length) - 1 : (position + 1) % matches.length;
    setText(count, `${position + 1} of ${matches.length}`);
    store.seek(matches[position]);
  }

  const input = html("input", {
    type: "search", placeholder: "Find by name", "aria-label": "Find by name", oninput, onkeydown,
  });
  return html("span", { class: "search" }, input, count);
}
