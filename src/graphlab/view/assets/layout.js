// Placing a sheet as it is folded: each open box is laid out alone, then serves as one cell.

import { layOutLayers } from "./layers.js";
import { boxesAround, membersOf } from "./moment.js";

export const BOX_TITLE = 20;
const BOX_PADDING = 10;

/**
 * `measure(number)` gives a card's size, or the least width of an open box. The result has `cells`
 * in reading order, `edges` with their points, and `drawnAs`, the cell that stands for each item.
 * @param {Scene} scene
 * @param {number} root
 * @param {Set<number>} open
 * @param {(number: number, isOpen: boolean) => Size & { card: Card }} measure
 */
export function layOutSheet(scene, root, open, measure) {
  /** @type {Map<number, Cell>} */
  const cells = new Map();
  /** @type {Map<number, Cell>} */
  const drawnAs = new Map();
  for (const pending = [root]; pending.length; ) {
    const number = pending.pop();
    const item = scene.items[number];
    const isOpen = item.type === "box" && open.has(number);
    const cell = { number, isOpen, links: new Map(), ...measure(number, isOpen) };
    cells.set(number, cell);
    if (isOpen) pending.push(...item.children.toReversed());
    else for (const member of membersOf(scene, number)) drawnAs.set(member, cell);
  }
  const edges = visibleEdges(scene, drawnAs);
  for (const edge of edges) edge.legs = legsOf(scene, cells, edge);
  const boxes = [...cells.values()].filter((cell) => cell.isOpen);
  for (const box of boxes.toReversed()) layOutBox(scene, cells, box, box.number !== root);
  Object.assign(cells.get(root), { x: 0, y: 0 });
  for (const box of boxes) {
    for (const child of scene.items[box.number].children) {
      cells.get(child).x += box.x + box.insetX;
      cells.get(child).y += box.y + box.insetY;
    }
  }
  for (const edge of edges) {
    edge.points = edge.legs.flatMap(({ box, points }) =>
      points.map(([x, y]) => [x + box.x + box.insetX, y + box.y + box.insetY]));
  }
  const { width, height } = cells.get(root);
  cells.delete(root);
  return { cells, edges, drawnAs, width, height };
}

/** @param {Scene} scene @param {Map<number, Cell>} drawnAs */
function visibleEdges(scene, drawnAs) {
  /** @type {Map<string, Edge>} */
  const edges = new Map();
  for (const [number, to] of drawnAs) {
    for (const input of scene.items[number].inputs ?? []) {
      const from = drawnAs.get(input);
      if (from === to) continue;
      const key = `${from.number}>${to.number}`;
      if (!edges.has(key)) edges.set(key, { from, to, pairs: [] });
      edges.get(key).pairs.push([input, number]);
    }
  }
  return [...edges.values()];
}

/**
 * An edge leaves the boxes around its source, crosses the box they share, and enters the rest.
 * @param {Scene} scene @param {Map<number, Cell>} cells @param {Edge} edge
 */
function legsOf(scene, cells, { from, to }) {
  const up = [from.number, ...boxesAround(scene, from.number)];
  const down = [to.number, ...boxesAround(scene, to.number)];
  while (up.at(-2) === down.at(-2)) {
    up.pop();
    down.pop();
  }
  /** @type {(boxNumber: number, start: number, end: number) => Link} */
  const leg = (boxNumber, start, end) => {
    const box = cells.get(boxNumber);
    const key = `${from.number}>${end}`;
    if (!box.links.has(key)) {
      box.links.set(key, { box, source: from.number, from: cells.get(start), to: cells.get(end) });
    }
    return box.links.get(key);
  };
  const leaving = up.slice(1, -1).map((box, index) => leg(box, up[index], null));
  const entering = down.slice(1, -1).map((box, index) => leg(box, null, down[index]));
  return [...leaving, leg(up.at(-1), up.at(-2), down.at(-2)), ...entering.reverse()];
}

/**
 * @param {Scene} scene
 * @param {Map<number, Cell>} cells
 * @param {Cell} box
 * @param {boolean} framed
 */
function layOutBox(scene, cells, box, framed) {
  const links = [...box.links.values()];
  for (const link of links) {
    const { from, to, source } = link;
    if (from) link.fromX = from.isOpen ? from.exits.get(source) : from.width / 2;
    if (to) link.toX = to.isOpen ? to.entries.get(source) : to.width / 2;
  }
  const inner = layOutLayers(scene.items[box.number].children.map((n) => cells.get(n)), links);
  box.width = Math.max(framed ? box.width : 0, inner.width + 2 * BOX_PADDING);
  box.insetX = (box.width - inner.width) / 2;
  box.insetY = framed ? BOX_TITLE : 0;
  box.height = box.insetY + inner.height + 2;
  /** @type {(side: "from" | "to", end: number) => Map<number, number>} */
  const ports = (side, end) => new Map(links.filter((link) => !link[side]).map((link) =>
    [link.source, link.points.at(end)[0] + box.insetX]));
  box.entries = ports("from", 0);
  box.exits = ports("to", -1);
  spreadArrivals(links);
}

/**
 * Arrows into one card land apart, each as nearly below its source as the card allows.
 * @param {Link[]} links
 */
function spreadArrivals(links) {
  /** @type {Map<Cell, Link[]>} */
  const arrivals = new Map();
  for (const link of links.filter(({ to }) => to && !to.isOpen)) {
    arrivals.set(link.to, [...(arrivals.get(link.to) ?? []), link]);
  }
  for (const [card, group] of arrivals) {
    group.sort((a, b) => a.points.at(-3)[0] - b.points.at(-3)[0]);
    const gap = Math.min(14, card.width / (group.length + 1));
    let least = card.x + gap;
    group.forEach(({ points }, index) => {
      const most = card.x + card.width - gap * (group.length - index);
      const x = Math.min(most, Math.max(least, points.at(-3)[0]));
      points.at(-1)[0] = points.at(-2)[0] = x;
      least = x + gap;
    });
  }
}
