// A lesson's toggles: a button for each variant, its verdict, and a choice of views under it.

import { curvesView, errorsView, memoryView, verdictsView } from "./charts.js";
import { Choices, MEMORY } from "./choices.js";
import { html, isNotebookShortcut, setChildren, setText } from "./dom.js";
import { mountExplorer } from "./explorer.js";
import { meetingPlace } from "./link.js";
import { outcomePane } from "./outcome.js";
import { listingOf } from "./source.js";
import { followTheme } from "./theme.js";

const CODE = "Code and graph";

/**
 * Shows the toggles in `element`. When the kernel rewrites the output, the same toggles move to the
 * new element, so that the student keeps their place.
 * @param {Element} element @param {LessonPage} page
 */
export function mountToggles(element, page) {
  const place = meetingPlace(page.id);
  let toggles = place.toggles.find(({ host }) => !host.isConnected);
  if (!toggles) {
    toggles = new Toggles(new Choices(page));
    place.toggles.push(toggles);
    if (place.channel) toggles.choices.connect(place.channel);
  }
  element.replaceChildren(toggles.host);
  for (const explorer of toggles.host.shadowRoot.querySelectorAll(".graphlab-explorer")) {
    const listing = /** @type {HTMLElement} */ (explorer.shadowRoot.querySelector(".listing"));
    listing.scrollTop = Number(listing.dataset.scroll);
  }
  toggles.choices.receive(page);
  if (document.activeElement === document.body) toggles.focused?.focus({ preventScroll: true });
}

export class Toggles {
  /** @param {Choices} choices */
  constructor(choices) {
    this.choices = choices;
    /** @type {HTMLElement} */
    this.focused = null;
    const above = html("div", {}, variantButtons(choices),
      html("div", { class: "columns" }, outcomePane(choices, 0), outcomePane(choices, 1)), viewBar(choices));
    const frame = html("div", {
      class: "toggles", role: "group", "aria-label": `Toggles of ${choices.page.name}`,
      // Plain keys are not for the notebook, where "d d" deletes the cell.
      onkeydown: (/** @type {KeyboardEvent} */ event) => isNotebookShortcut(event) || event.stopPropagation(),
      onfocusin: (/** @type {{ target: HTMLElement }} */ event) => (this.focused = event.target),
      // By the time this runs, toggles that were only moved have their focus back.
      onfocusout: () => setTimeout(() => (this.focused = /** @type {HTMLElement} */ (this.host.shadowRoot.activeElement))),
    }, above, html("div", { class: "view" },
      html("div", { class: "columns" }, codePane(choices, 0), codePane(choices, 1)), chartPane(choices)));
    this.host = html("div", { class: "graphlab-toggles" });
    this.host.attachShadow({ mode: "open" }).append(html("style", {}, STYLE), frame);
    followTheme(this.host);
    const fit = () => frame.style.setProperty("--above", `${above.offsetHeight}px`);
    choices.subscribe(fit);
    window.addEventListener("resize", fit);
    new IntersectionObserver(fit).observe(above); // an output is often rendered before it has a size
  }
}

/** @type {Record<string, (choices: Choices) => Child>} */
const CHARTS = {
  "Gradient errors": errorsView,
  "Learning curves": curvesView,
  [MEMORY]: memoryView,
  "All verdicts": verdictsView,
};

/** @param {Choices} choices */
function variantButtons(choices) {
  const { page } = choices;
  const buttons = page.variants.map(({ name, title }) => {
    const sign = html("span", { class: "sign", "aria-hidden": "true" });
    const element = html("button", { type: "button", "data-variant": name, onclick: () => choices.choose(name) }, sign, title);
    choices.subscribe(() => {
      const result = choices.seen.has(name) || choices.guesses.has(name) ? choices.revealed(name) : null;
      element.setAttribute("aria-pressed", `${name === choices.shown[0]}`);
      sign.dataset.tone = result?.tone ?? "";
      setText(sign, result?.sign ?? "○");
    });
    return element;
  });
  // A lesson's title may tell which fix is wrong.
  return html("div", { class: "variants", role: "group", "aria-label": "Variants" },
    html("b", {}, page.predict ? "Choose a fix:" : `${page.title}.`), buttons);
}

/** @param {Choices} choices */
function viewBar(choices) {
  const { page } = choices;
  const views = [CODE, ...Object.keys(CHARTS)].filter((view) =>
    (view !== MEMORY || page.compiles) && (CHARTS[view] !== curvesView || page.trains));
  const buttons = views.map((view) =>
    html("button", { type: "button", onclick: () => choices.look(view === CODE ? null : view) }, view));
  /** @type {HTMLSelectElement} */
  const beside = html("select", { "aria-label": "Beside it", onchange: () => choices.putBeside(beside.value || null) },
    html("option", { value: "" }, "nothing"),
    page.variants.map(({ name, title }) => html("option", { value: name }, title)));
  /** @type {HTMLInputElement} */
  const ask = html("input", { type: "checkbox", onchange: () => choices.setAsking(ask.checked) });
  choices.subscribe(() => {
    for (const [index, view] of views.entries()) {
      buttons[index].setAttribute("aria-pressed", `${view === (choices.view ?? CODE)}`);
    }
    beside.value = choices.shown[1] ?? "";
    ask.checked = choices.asking;
  });
  return html("div", { class: "view-bar" },
    html("div", { class: "views", role: "group", "aria-label": "Views" }, buttons),
    html("label", {}, "Beside it", beside),
    page.predict && html("label", {}, ask, "Ask me first"));
}

/**
 * The variant's code, once: in the explorer of its run, or alone while there is no run to show.
 * @param {Choices} choices @param {number} column
 */
function codePane(choices, column) {
  const element = html("div");
  /** @type {Scene | FileEntry} */
  let drawn = null;
  /** @type {() => void} */
  let cleanUp = null;
  choices.subscribe(() => {
    const name = choices.shown[column];
    element.hidden = !name || choices.view != null;
    if (element.hidden) return;
    const { code } = choices.variant(name);
    const scene = choices.revealed(name)?.scene;
    if (drawn === (scene ?? code)) return;
    drawn = scene ?? code;
    cleanUp?.();
    cleanUp = scene ? mountExplorer(element, scene, true) : null;
    if (!scene) setChildren(element, code && listingOf(code));
  });
  return element;
}

/** @param {Choices} choices */
function chartPane(choices) {
  const element = html("section", { class: "chart" });
  choices.subscribe((onlyProgress) => {
    element.hidden = choices.view == null;
    if (element.hidden || (onlyProgress && choices.view !== MEMORY)) return;
    element.setAttribute("aria-label", choices.view);
    setChildren(element, CHARTS[choices.view](choices));
  });
  return element;
}
