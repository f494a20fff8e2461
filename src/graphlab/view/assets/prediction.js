// A question whose answer stays hidden until the student commits to a choice.

import { html, isNotebookShortcut, setChildren } from "./dom.js";
import { followTheme } from "./theme.js";

const UNFINISHED = "The output will show when the cell has finished. If it is no longer running, run it again.";

/** Puts buttons in place of each question's plain list. One output can be on a page twice. */
export function mountPredictions() {
  for (const host of document.querySelectorAll(".graphlab-prediction[data-run]")) {
    if (host instanceof HTMLElement && !host.shadowRoot) mountPrediction(host);
  }
}

/**
 * The choice that was made for this run of the cell, or else `choice`, which then stands.
 * The browser keeps it, so that opening the page again does not offer a second try.
 * @param {HTMLElement} host @param {number | null} choice
 */
function committed(host, choice) {
  const key = `graphlab-prediction:${host.dataset.name}`;
  try {
    const [run, earlier] = (localStorage.getItem(key) ?? "").split(" ");
    if (run === host.dataset.run) return Number(earlier);
    if (choice !== null) localStorage.setItem(key, `${host.dataset.run} ${choice}`);
  } catch {
    // A sandboxed frame has no storage. The choice then lasts as long as the page.
  }
  return choice;
}

/** @param {number | null} right @param {number} chosen */
function verdictFor(right, chosen) {
  if (right === null) return null;
  return right === chosen
    ? html("p", { class: "verdict right" }, "✓ You predicted it.")
    : html("p", { class: "verdict wrong" }, "✕ Not this time.");
}

/** @param {HTMLElement} host */
function mountPrediction(host) {
  const answer = host.querySelector("details"); // missing while the cell runs
  const right = answer?.dataset.right ? Number(answer.dataset.right) : null;
  const explanation = answer?.querySelector(".graphlab-then");
  const ask = host.querySelector("p");
  ask.id = "ask";

  const buttons = [...host.querySelector("ul").children].map((item, index) =>
    html("button", { type: "button", onclick: () => reveal(committed(host, index)) },
      html("span", {}, ...item.childNodes)));
  const status = html("div", { role: "status" },
    html("p", { class: "quiet" }, "Click your choice to see the output. You get one try."));
  const output = html("div", { class: "held", inert: "" }, html("slot"));

  /** @param {number | null} chosen */
  function reveal(chosen) {
    if (chosen === null || buttons[0].ariaDisabled) return;
    for (const [index, choice] of buttons.entries()) {
      choice.ariaDisabled = "true"; // unlike `disabled`, this leaves the focus where it is
      choice.classList.toggle("chosen", index === chosen);
      if (right !== null && (index === right || index === chosen)) {
        choice.classList.add(index === right ? "right" : "wrong");
      }
      const marks = [index === chosen && "your choice", index === right && "what happened"];
      choice.append(html("small", {}, marks.filter(Boolean).join(", and ")));
    }
    if (answer) setChildren(status, verdictFor(right, chosen), explanation);
    else setChildren(status, html("p", { class: "quiet" }, UNFINISHED));
    output.className = "";
    output.inert = false;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (isNotebookShortcut(event)) return;
    // Plain keys are not for the notebook, where Enter edits the cell and "d d" deletes it.
    event.stopPropagation();
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const from = buttons.indexOf(/** @type {HTMLButtonElement} */ (event.target));
    buttons.at((from + move) % buttons.length).focus();
  }

  const choices = html("div", { class: "choices", role: "group", "aria-labelledby": "ask", onkeydown }, buttons);
  host.attachShadow({ mode: "open" })
    .append(html("style", {}, STYLE), html("div", { class: "card" }, ask, choices, status), output);
  setChildren(host, answer?.querySelector(".graphlab-output"));
  followTheme(host);
  reveal(committed(host, null));
}
