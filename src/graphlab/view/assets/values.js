// Showing what tensors held: one tensor, an overwrite side by side, and one move of a backward.

import { html } from "./dom.js";
import { stateAt } from "./moment.js";
import { placeLabel } from "./words.js";

const BRIEF_NUMBERS = 4;
const MOST_LINES = 6;
const NOT_FINITE = /^(nan|-?inf|[1-9][\d,]* (NaN|infinite))$/;

/**
 * A few numbers or a norm, to go on a card or an edge.
 * @param {ValuesEntry} values
 */
export function briefValues({ shape, whole, parts }) {
  if (!whole) return parts.slice(parts.length > 2 ? 1 : 0).filter((part) => part !== "0 NaN").join(", ");
  // A NaN matters more than the numbers before it.
  const hidden = parts.slice(BRIEF_NUMBERS - 1).find((part) => NOT_FINITE.test(part));
  const shortened = hidden ? [parts[0], `… with ${hidden}`] : [...parts.slice(0, BRIEF_NUMBERS - 1), "…"];
  const shown = parts.length > BRIEF_NUMBERS ? shortened : parts;
  return shape.length ? `[${shown.join(", ")}]` : shown[0];
}

/**
 * A saved tensor's row of numbers on its card, if they are few enough to be shown whole.
 * @param {Scene} scene @param {SavedEntry} saved @param {number} step
 * @returns {Row[]}
 */
export function valueRows(scene, saved, step) {
  const before = scene.values[saved.before];
  if (!before.whole || before.parts.length > BRIEF_NUMBERS) return [];
  const left = [[stateAt(saved, step) ? `  = ${briefValues(before)}` : "", "quiet"]];
  const change = changeBy(saved, step);
  if (change && saved.after != null) {
    left.push([` → ${briefValues(scene.values[saved.after])}`, saved.harmless ? "quiet" : change]);
  }
  return [{ left, right: [] }];
}

/** @param {SavedEntry} saved @param {number} step */
function changeBy({ states }, step) {
  return states.find(([from, state]) => from <= step && (state === "stale" || state === "overwritten"))?.[1];
}

/**
 * The numbers in brackets, as torch prints them.
 * @param {Child[]} parts @param {number[]} shape @param {string} newLine
 * @returns {Child[]}
 */
function bracketed(parts, shape, newLine) {
  if (!shape.length) return parts;
  const size = parts.length / shape[0];
  const comma = shape.length > 1 && newLine ? `,${newLine} ` : ", ";
  const rows = Array.from({ length: shape[0] }, (_, row) => [row ? comma : "",
    ...bracketed(parts.slice(row * size, (row + 1) * size), shape.slice(1), newLine && `${newLine} `)]);
  return ["[", ...rows.flat(), "]"];
}

/** @param {string} title @param {ValuesEntry} values @param {string} [absent] */
function figure(title, values, absent = "not read") {
  const caption = html("figcaption", {}, title);
  if (!values) return html("figure", {}, caption, html("code", { class: "quiet" }, absent));
  const { shape, whole, changed } = values;
  const parts = values.parts.map((part, index) => {
    if (NOT_FINITE.test(part)) return html("mark", { class: "not-finite" }, part);
    return changed.includes(index) ? html("mark", {}, part) : part;
  });
  const isTable = shape.at(-1) > 1 && parts.length / shape.at(-1) <= MOST_LINES;
  return html("figure", {}, caption, html("code", {}, whole
    ? bracketed(parts, shape, isTable ? "\n" : "")
    : [`shape [${shape.join(", ")}]`, parts.flatMap((part) => ["\n", part])]));
}

/** @param {Child[]} figures */
function figureRow(figures) {
  return html("div", { class: "figures" }, figures);
}

/**
 * The finding's tensor as it was saved, as it was overwritten, and as backward found it.
 * @param {Scene} scene @param {FindingEntry} finding
 */
export function sideBySide(scene, { item, saved: index, step, story, silent }) {
  const saved = scene.items[item]?.saved?.[index];
  if (saved?.after == null) return null;
  /** @param {string} role */
  const at = (role) => placeLabel(scene, story.find((beat) => beat.role === role)?.place);
  const read = scene.steps[step].moves?.find((move) => move.item === item)?.read[index];
  return html("div", { class: "comparison", role: "group", "aria-label": "Values" }, figureRow([
    figure(`${saved.name ?? saved.slot} as saved, ${at("saved")}`, scene.values[saved.before]),
    figure(`as overwritten, ${at("changed")}`, scene.values[saved.after]),
    read != null && figure(`as backward ${silent ? "read" : "found"} it, ${at("needed")}`, scene.values[read]),
  ]));
}

/** @param {Scene} scene @param {SavedEntry} saved @param {number} step */
export function savedFigures(scene, saved, step) {
  const isChanged = saved.after != null && changeBy(saved, step);
  if (!stateAt(saved, step) || (saved.before == null && !isChanged)) return null;
  return figureRow([figure("as saved", scene.values[saved.before]),
    isChanged && figure("as overwritten", scene.values[saved.after])]);
}

/** @param {Scene} scene @param {Move} move */
export function moveFigures({ items, values }, { item, received, read, sent, before, after }) {
  const { type, saved } = items[item];
  if (type === "leaf") {
    return figureRow([figure(".grad before", values[before], "None"), figure(".grad after", values[after], "None")]);
  }
  return figureRow([
    received.map((entry, output) =>
      figure(`gradient received${received.length > 1 ? ` for output ${output}` : ""}`, values[entry], "None")),
    read.map((entry, index) => figure(`saved ${saved[index].name ?? saved[index].slot}`, values[entry])),
    sent.map(([source, entry]) =>
      figure(`gradient sent to ${items[source].name ?? items[source].label}`, values[entry])),
  ].flat());
}
