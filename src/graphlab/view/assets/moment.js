// What the scene says of one step: states, versions, and what a box holds.

import { STATES } from "./words.js";

const CHANGED = ["stale", "overwritten"];

/** @param {SavedEntry} saved @param {number} step */
export function stateAt(saved, step) {
  return saved.states.findLast(([from]) => from <= step)?.[1] ?? null;
}

/**
 * The version counter at `step`, or null if it was not seen since the last stretch left out.
 * @param {Scene} scene @param {number} tensor @param {number} step
 */
export function versionAt(scene, tensor, step) {
  /** @param {TensorEntry["marks"][0]} mark */
  const showsCounter = ([at, kind]) => at <= step && (kind === "save" || kind === "write");
  const mark = scene.tensors[tensor]?.marks.findLast(showsCounter);
  if (!mark) return null;
  const gap = scene.steps.slice(mark[0], step + 1).some(({ kind }) => kind === "gap");
  return gap ? null : mark[2];
}

/** @param {Scene} scene @param {SavedEntry} saved @param {number} step */
export function stateText(scene, saved, step) {
  const state = stateAt(saved, step);
  if (!state) return "";
  const words = `${STATES[state].sign} ${state}`;
  if (saved.version == null || saved.packed) return words;
  if (state === "live" || state === "overwritten") return `${words} v${saved.version}`;
  if (state !== "stale") return words;
  const now = versionAt(scene, saved.tensor, step);
  return `${words} v${saved.version}→v${now > saved.version ? now : "?"}`;
}

/**
 * How many of `saved` are in each state, as [state, count] pairs.
 * @param {SavedEntry[]} saved @param {number} step @returns {[string, number][]}
 */
export function tallyAt(saved, step) {
  /** @type {Record<string, number>} */
  const counts = {};
  for (const entry of saved) {
    const state = stateAt(entry, step);
    if (state) counts[state] = (counts[state] ?? 0) + (entry.count ?? 1);
  }
  return Object.keys(STATES).filter((state) => counts[state]).map((s) => [s, counts[s]]);
}

/**
 * Whether one of `saved` is changed at `step`, other than after it had served its backward.
 * @param {SavedEntry[]} saved @param {number} step
 */
export function isSpoiled(saved, step) {
  return saved.some((entry) => !entry.harmless && CHANGED.includes(stateAt(entry, step)));
}

/**
 * The class that colours `state`. A change that harms nothing raises no alarm.
 * @param {string} state @param {SavedEntry[]} saved @param {number} step
 */
export function toneOf(state, saved, step) {
  return CHANGED.includes(state) && !isSpoiled(saved, step) ? "quiet" : state;
}

/**
 * An item's number, and those of everything inside it.
 * @param {Scene} scene @param {number} number
 */
export function membersOf(scene, number) {
  const members = [number];
  for (const member of members) members.push(...(scene.items[member].children ?? []));
  return members;
}

/**
 * The boxes around an item, from the inside out. The last is its sheet's.
 * @param {Scene} scene @param {number} number
 */
export function boxesAround(scene, number) {
  const boxes = [];
  for (let box = scene.items[number].parent; box != null; box = scene.items[box].parent) {
    boxes.push(box);
  }
  return boxes;
}

/** @param {Scene} scene @param {number} number */
export function sheetOf(scene, number) {
  const root = boxesAround(scene, number).at(-1);
  return scene.sheets.findIndex((sheet) => sheet.root === root);
}

/**
 * Two lines on a compiled call: whether its backward is compiled by `step`, and how and why.
 * @param {Scene} scene @param {RegionEntry} region @param {number} step
 */
export function regionLines(scene, region, step) {
  if (region.step == null || region.step > step) return ["backward not compiled yet", ""];
  const how = { true: "WITH donation", false: "without donation" }[`${region.donates}`];
  const where = region.place == null ? "" : ` at ${scene.places[region.place].label}`;
  return [`backward compiled${how ? ` ${how}` : "; donation unknown"}`,
    `triggered by: ${region.why ?? "unknown"}${where}`];
}
