// How states, sizes and tensors are written. Every state has a sign and a word besides its colour.

/** @type {Record<string, { sign: string, meaning: string }>} */
export const STATES = {
  live: { sign: "●", meaning: "as it was saved" },
  stale: { sign: "✕", meaning: "changed in place since it was saved, so a backward that needs it raises. " +
    "In grey: it had served its backward, and none needed it again" },
  overwritten: { sign: "▲", meaning: "changed with no version bump, so torch does not notice" },
  freed: { sign: "○", meaning: "released by a backward, or with its graph" },
  donated: { sign: "◆", meaning: "the compiled backward may reuse its memory" },
  consumed: { sign: "◇", meaning: "donated, and then used up by a backward" },
};

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function bytesText(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  const value = bytes / 1000 ** power;
  return `${power && value < 100 ? value.toFixed(1) : Math.round(value)} ${units[power]}`;
}

/**
 * Shortens from the middle, since both ends of a dotted name matter.
 * @param {string} text @param {number} length
 */
export function clipped(text, length) {
  if (text.length <= length) return text;
  const head = Math.floor((length - 1) / 3);
  return `${text.slice(0, head)}…${text.slice(head + 1 - length)}`;
}

/** @param {TensorEntry} tensor */
export function tensorName(tensor) {
  return tensor.name ?? tensor.alias ?? "unnamed tensor";
}

/** @param {Scene} scene @param {number} place */
export function placeLabel(scene, place) {
  return place == null ? "line unknown" : scene.places[place].label;
}
