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
    const found = scene.items.map((item, number) => ({ number, rank: rankOf(item, query) }))
      .filter(({ rank }) => rank >= 0);
    /** @param {{ number: number }} match */
    const elsewhere = ({ number }) => +(sheetOf(scene, number) !== store.now.sheet);
    return found.sort((a, b) => a.rank - b.rank || elsewhere(a) - elsewhere(b)).map(({ number }) => number);
  }

  // Typing only counts, since every partial name would otherwise unfold a box of its own.
  function oninput() {
    const query = input.value.trim().toLowerCase();
    matches = query ? find(query) : [];
    position = -1;
    setText(count, query && (matches.length ? `${matches.length} found ↵` : "none"));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Enter" || event.ctrlKey || event.metaKey || !matches.length) return;
    event.stopPropagation(); // here Shift+Enter is the previous match, and not the next cell
    position = event.shiftKey ? (position > 0 ? position : matches.length) - 1 : (position + 1) % matches.length;
    setText(count, `${position + 1} of ${matches.length}`);
    store.seek(matches[position]);
  }

  const input = html("input", {
    type: "search", placeholder: "Find by name", "aria-label": "Find by name", oninput, onkeydown,
  });
  return html("span", { class: "search" }, input, count);
}

/**
 * How well `item` answers `query`, from 0, or -1. For `out`: the tensor `out`, a module `out`, a node
 * that saved `out`, then `model.out`, `out_proj`, and only then `dropout`.
 * @param {Item} item @param {string} query
 */
function rankOf({ name, label, module, saved, parent }, query) {
  if (parent == null) return -1;
  const names = [name, label, module, ...(saved ?? []).map((entry) => entry.name)]
    .map((text) => text?.toLowerCase() ?? "");
  return [
    names[0] === query,
    names[1] === query,
    names.includes(query),
    names.some((text) => text.endsWith(`.${query}`)),
    names.some((text) => `.${text}`.includes(`.${query}`)),
    names.some((text) => text.includes(query)),
  ].indexOf(true);
}
