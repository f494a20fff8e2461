// The source pane: the current line, the lines that called it, and the lines of the story.

import { button, html, setChildren, setClasses } from "./dom.js";

const KEYWORDS = "and as assert break class continue def del elif else except False finally for " +
  "from if import in is lambda None not or pass raise return True try while with yield";
const TOKEN = new RegExp(`(#.*)|("[^"]*"|'[^']*')|\\b(${KEYWORDS.replaceAll(" ", "|")})\\b`, "g");

/**
 * Lets a long line wrap after a bracket rather than inside a name.
 * @param {string} code
 */
export function breakable(code) {
  return code.split(/(?<=\()(?!\))/).flatMap((part) => [part, html("wbr")]);
}

/** @param {string} code */
function highlighted(code) {
  const parts = [];
  let end = 0;
  for (const match of code.matchAll(TOKEN)) {
    const className = match[1] ? "comment" : match[2] ? "string" : "keyword";
    parts.push(...breakable(code.slice(end, match.index)), html("span", { class: className }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, ...breakable(code.slice(end))];
}

export class SourcePane {
  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.heading = html("div", { class: "bar where" });
    this.listing = html("div", { class: "listing", tabindex: 0, role: "group", "aria-label": "Source lines" });
    this.element = html("section", { class: "source-pane", "aria-label": "Source" },
      this.heading, this.listing);
    this.rows = new Map();
    this.sized = false;
    store.subscribe((change) => this.update(change));
    this.resizing = new ResizeObserver(() => {
      this.scrollToLine(!this.sized);
      this.sized = this.listing.clientHeight > 0;
    });
    this.resizing.observe(this.listing);
  }

  dispose() {
    this.resizing.disconnect();
  }

  /** @param {Change} change */
  update(change) {
    const { scene, now, line } = this.store;
    const current = scene.places[now.place];
    const shown = scene.places[line] ?? current;
    const file = shown?.file ?? this.file ?? (scene.files.length ? 0 : null);
    if (file != null && (file !== this.file || change.finding)) this.list(file);
    /** @param {PlaceEntry} place */
    const lineIn = (place) => (place?.file === file ? place.line : null);
    const callers = (current?.callers ?? []).map((caller) => lineIn(scene.places[caller]));
    for (const [number, row] of this.rows) {
      const isCurrent = number === lineIn(current);
      setClasses(row, "row", isCurrent && "current", isCurrent && now.error != null && "raised",
        callers.includes(number) && "caller", !isCurrent && number === lineIn(shown) && "shown");
      if (isCurrent) row.setAttribute("aria-current", "step");
      else row.removeAttribute("aria-current");
    }
    this.shownRow = this.rows.get(lineIn(shown));
    this.head(shown);
    this.scrollToLine();
  }

  /** @param {PlaceEntry} place */
  head(place) {
    const { store } = this;
    if (!place) {
      const text = store.now.kind === "gap" ? "Lines left out" : "Line unknown";
      return setChildren(this.heading, html("span", {}, text));
    }
    /** @param {number} number */
    const caller = (number) => {
      const { label } = store.scene.places[number];
      return button(`Called from ${label}`, () => store.goTo(store.step, { line: number }), `called from ${label}`, "link");
    };
    setChildren(this.heading, html("b", {}, place.label), place.callers.slice(0, 1).map(caller),
      place.library && html("span", { title: place.library }, `in ${place.library}`));
  }

  /** @param {number} file */
  list(file) {
    const { scene, finding } = this.store;
    this.file = file;
    this.rows.clear();
    const lines = Object.entries(scene.files[file].lines);
    /** @param {string} text */
    const indentOf = (text) => (text ? text.length - text.trimStart().length : Infinity);
    const shared = Math.min(...lines.map(([, text]) => indentOf(text)));
    const rows = lines.map(([key, text], index) => {
      const number = +key;
      const roles = (finding?.story ?? []).filter(({ place }) =>
        scene.places[place]?.file === file && scene.places[place].line === number).map((b) => b.role);
      // A long line wraps under its own start, and half-width indents leave it more room.
      const indent = text ? (indentOf(text) - shared) / 2 : 0;
      const row = html("div", { "data-line": number, onclick: () => this.goToLine(number) },
        html("span", { class: "number" }, key),
        html("code", { style: `padding-left:${indent + 2}ch` }, highlighted(text.trimStart()),
          [...new Set(roles)].map((role) => html("span", { class: "tag", "data-role": role }, role))));
      this.rows.set(number, row);
      const skipped = index > 0 && number > +lines[index - 1][0] + 1;
      return [skipped && html("div", { class: "skipped" }, "⋯"), row];
    });
    setChildren(this.listing, rows);
  }

  /**
   * Goes to the nearest step at that line, and selects the last node that it made.
   * @param {number} line
   */
  goToLine(line) {
    const { store } = this;
    const { places, steps, items } = store.scene;
    if (String(getSelection())) return;
    /** @param {number} number */
    const here = (number) => places[number]?.file === this.file && places[number].line === line;
    /** @param {(place: number) => boolean} test */
    const at = (test) => [...steps.keys()].filter((index) => test(steps[index].place));
    const own = at(here);
    const found = own.length ? own : at((place) => places[place]?.callers.some(here));
    if (!found.length) return;
    /** @param {number} index */
    const distance = (index) =>
      Math.abs(index - store.step) + (steps[index].sheet === store.now.sheet ? 0 : steps.length);
    const step = found.reduce((best, index) => (distance(index) < distance(best) ? index : best));
    const made = [...items.keys()].filter((n) => items[n].type === "node" && items[n].born === step);
    const used = new Set(made.flatMap((number) => items[number].inputs ?? []));
    store.selected = made.find((number) => !used.has(number)) ?? null;
    store.goTo(step, { reveal: store.selected });
  }

  /**
   * Scrolls only if the line is out of view, or when the pane first has a size.
   * @param {boolean} [regardless]
   */
  scrollToLine(regardless = false) {
    const { listing, shownRow } = this;
    if (!shownRow) return;
    const top = shownRow.offsetTop - listing.scrollTop;
    if (!regardless && top >= 0 && top + shownRow.offsetHeight <= listing.clientHeight) return;
    // Most of what explains a line comes before it.
    listing.scrollTop = shownRow.offsetTop + shownRow.offsetHeight - 0.8 * listing.clientHeight;
  }
}
