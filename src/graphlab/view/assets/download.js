// Exporting the graph as it is now folded and stepped.

import { html } from "./dom.js";

const PAINT = ["fill", "fill-opacity", "stroke", "stroke-opacity", "stroke-width", "stroke-dasharray",
  "stroke-linecap", "stroke-linejoin", "paint-order", "opacity", "display", "visibility"];
const TYPE = ["font-family", "font-size", "font-style", "font-weight", "text-anchor", "white-space"];
const EXPORT_MARGIN = 12;

/** @param {string} name @param {string} type @param {string} text */
export function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

/**
 * The style sheet stays behind, so each element takes along its computed look.
 * @param {Drawing} drawing @param {string} background
 */
export function drawingAsSvg(drawing, background) {
  const copy = /** @type {SVGElement} */ (drawing.element.cloneNode(true));
  const copies = /** @type {NodeListOf<SVGElement>} */ (copy.querySelectorAll("*"));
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
