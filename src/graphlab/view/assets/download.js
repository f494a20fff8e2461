// Exporting the graph as it is now folded and stepped.

import { spanText } from "./cards.js";
import { html } from "./dom.js";

const PAINT = ["fill", "stroke", "stroke-width", "stroke-dasharray", "opacity", "display"];
const TYPE = ["font-family", "font-size", "font-weight", "white-space"];
const EXPORT_MARGIN = 12;

export function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

/** The style sheet stays behind, so each element takes along its computed look. */
export function drawingAsSvg(drawing, background) {
  const copy = drawing.element.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  drawing.element.querySelectorAll("*").forEach((original, index) => {
    const look = getComputedStyle(original);
    for (const name of original.closest("text") ? [...PAINT, ...TYPE] : PAINT) {
      copies[index].style.setProperty(name, look.getPropertyValue(name));
    }
  });
  const [width, height] = [drawing.width, drawing.height].map((n) => Math.ceil(n) + 2 * EXPORT_MARGIN);
  copy.setAttribute("transform", `translate(${EXPORT_MARGIN} ${EXPORT_MARGIN})`);
  return `<svg xmlns="${copy.namespaceURI}" width="${width}" height="${height}" ` +
    `viewBox="0 0 ${width} ${height}"><rect width="100%" height="100%" fill="${background}"/>` +
    `${new XMLSerializer().serializeToString(copy)}</svg>\n`;
}

function dotLabel(rows) {
  const escaped = (row) => row.replace(/[\\"]/g, "\\$&").replace(/&/g, "&amp;").replace(/\p{Cc}/gu, " ");
  return `"${rows.map((row) => `${escaped(row)}\\l`).join("")}"`;
}

export function drawingAsDot({ store, cells, edges, sheet }) {
  const red = 'color="#c62828", penwidth=2.5';
  const statements = (number) => {
    const { card, isOpen, element } = cells.get(number);
    if (card.born > store.step) return [];
    if (isOpen) {
      return [`subgraph cluster_${number} { label=${dotLabel([card.item.label])}`,
        ...card.item.children.flatMap(statements), "}"];
    }
    const rows = card.rows(store.step).map((row) => `${spanText(row.left)}  ${spanText(row.right)}`);
    const label = dotLabel(rows.map((row) => row.trim()).filter(Boolean));
    return [`n${number} [label=${label}${element.classList.contains("fault") ? `, ${red}` : ""}]`];
  };
  const { items, sheets } = store.scene;
  return [
    "digraph autograd {",
    'node [shape=box, style=rounded, fontname="Courier", fontsize=10]',
    ...items[sheets[sheet].root].children.flatMap(statements),
    ...edges.filter(({ element }) => !element.classList.contains("unborn")).map(({ from, to, lit }) =>
      `n${from.number} -> n${to.number}${lit ? ` [${red}]` : ""}`),
    "}\n",
  ].join("\n");
}
