// Stepping through one backward, a node at a time.

import { button, html, setChildren, setText } from "./dom.js";
import { moveFigures } from "./values.js";

/** @param {Store} store */
export function walkPane(store) {
  const { scene } = store;
  if (!scene.steps.some((step) => step.moves)) return null;
  const previous = button("Previous node", () => store.walk(-1), "‹ Node");
  const next = button("Next node", () => store.walk(1), "Node ›");
  const position = html("span", { class: "turn", role: "status" });
  const body = html("div");
  store.subscribe(() => {
    const { move, now } = store;
    const current = now.moves?.[move];
    previous.setAttribute("aria-disabled", `${!now.moves}`);
    setChildren(body, current && moveFigures(scene, current));
    if (!current) {
      const which = now.moves ? "this" : "the next";
      return setText(position, `Step through ${which} backward node by node, with its gradients.`);
    }
    const { label, name } = scene.items[current.item];
    const raised = current.item === now.stopped ? ", which raised" : "";
    setText(position, `${move + 1} of ${now.moves.length}: ${label}${name ? ` of ${name}` : ""}${raised}`);
  });
  return html("section", { class: "walk", "aria-label": "Backward, node by node" },
    html("div", { class: "turns" }, html("span", { class: "buttons" }, previous, next), position), body);
}
