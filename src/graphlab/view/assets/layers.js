// A layered layout of one box's children. It runs in the browser so that folding needs no kernel.
//
// A cell is { width, height }. A link is { source, from, to, fromX, toX }: `from` is null where the
// link enters at the top of the box, `to` where it leaves at the bottom, and the two offsets say
// where it meets a cell. Links of one source share a trunk.

const RANK_GAP = 19;
const CELL_GAP = 16;
const TRUNK_GAP = 11;
const SWEEPS = 6;

/**
 * Gives each cell `x` and `y` and each link `points`, and returns the size of the whole.
 * @param {Layered[]} cells @param {Link[]} links
 */
export function layOutLayers(cells, links) {
  const ranks = rankCells(cells, links);
  threadLinks(links, ranks);
  orderRanks(ranks);
  const width = placeAcross(ranks);
  const height = placeDown(ranks);
  for (const link of links) link.points = pointsOf(link, ranks);
  return { width, height };
}

/** @param {Layered[]} cells @param {Link[]} links @returns {Rank[]} */
function rankCells(cells, links) {
  for (const cell of cells) Object.assign(cell, { rank: 1, next: [], above: [], below: [] });
  const waiting = new Map(cells.map((cell) => [cell, 0]));
  for (const { from, to } of links.filter((link) => link.from && link.to)) {
    from.next.push(to);
    waiting.set(to, waiting.get(to) + 1);
  }
  const ordered = cells.filter((cell) => !waiting.get(cell));
  for (const cell of ordered) {
    for (const next of cell.next) {
      next.rank = Math.max(next.rank, cell.rank + 1);
      waiting.set(next, waiting.get(next) - 1);
      if (!waiting.get(next)) ordered.push(next);
    }
  }
  // Each cell then sinks to just above its first user, so that a weight sits by its product.
  for (const cell of ordered.reverse()) {
    if (cell.next.length) cell.rank = Math.min(...cell.next.map((next) => next.rank)) - 1;
  }
  // The first and the last rank hold only the places where links enter and leave.
  const depth = Math.max(0, ...cells.map((cell) => cell.rank)) + 2;
  const ranks = Array.from({ length: depth }, () => /** @type {Rank} */ ([]));
  for (const cell of cells) ranks[cell.rank].push(cell);
  return ranks;
}

/**
 * Reserves a slot for each link in every rank that it passes, so no line crosses a cell.
 * @param {Link[]} links @param {Rank[]} ranks
 */
function threadLinks(links, ranks) {
  const slots = new Map();
  /** @type {(source: number, rank: number) => Layered} */
  const slotAt = (source, rank) => {
    const key = `${source}/${rank}`;
    if (!slots.has(key)) {
      slots.set(key, { width: 0, height: 0, rank, above: [], below: [], slot: true });
      ranks[rank].push(slots.get(key));
    }
    return slots.get(key);
  };
  for (const link of links) {
    const chain = [{ cell: link.from ?? slotAt(link.source, 0), at: link.fromX ?? 0 }];
    const last = link.to?.rank ?? ranks.length - 1;
    for (let rank = chain[0].cell.rank + 1; rank < last; rank++) {
      chain.push({ cell: slotAt(link.source, rank), at: 0 });
    }
    chain.push({ cell: link.to ?? slotAt(link.source, last), at: link.toX ?? 0 });
    chain.slice(1).forEach((lower, index) => {
      const upper = chain[index];
      if (lower.cell.slot && lower.cell.above.length) return;
      upper.cell.below.push({ cell: lower.cell, shift: lower.at - upper.at, at: lower.at });
      lower.cell.above.push({ cell: upper.cell, shift: upper.at - lower.at, at: upper.at });
    });
    link.chain = chain;
  }
}

/** @param {number[]} values */
function mean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/**
 * Sorts each rank by where its neighbours are, which removes most crossings.
 * @param {Rank[]} ranks
 */
function orderRanks(ranks) {
  /** @param {Rank} rank */
  const number = (rank) => {
    for (const [index, cell] of rank.entries()) cell.order = (index + 0.5) / rank.length;
  };
  /** @param {Neighbour} neighbour */
  const orderOf = ({ cell, at }) => cell.order + (cell.slot ? 0 : at / cell.width - 0.5) / 100;
  ranks.forEach(number);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const rank of side === "above" ? ranks : ranks.toReversed()) {
      for (const cell of rank) {
        if (cell[side].length) cell.order = mean(cell[side].map(orderOf));
      }
      rank.sort((a, b) => a.order - b.order);
      number(rank);
    }
  }
}

/** @param {Rank[]} ranks */
function placeAcross(ranks) {
  for (const rank of ranks) pack(rank, rank.map((cell) => -cell.width / 2));
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const rank of side === "above" ? ranks : ranks.toReversed()) {
      pack(rank, rank.map((cell) => wishOf(cell, side)));
    }
  }
  const all = ranks.flat();
  const left = all.reduce((least, cell) => Math.min(least, cell.x), Infinity);
  for (const cell of all) cell.x -= left;
  return all.reduce((most, cell) => Math.max(most, cell.x + cell.width), 0);
}

/** @param {Layered} cell @param {"above" | "below"} side */
function wishOf(cell, side) {
  const neighbours = cell[side].length ? cell[side] : [...cell.above, ...cell.below];
  return neighbours.length ? mean(neighbours.map(({ cell, shift }) => cell.x + shift)) : cell.x;
}

/**
 * Puts cells as near their wishes as their order and gaps allow, by pooling those that collide.
 * @param {Rank} rank @param {number[]} wishes
 */
function pack(rank, wishes) {
  /** @type {{ cells: Layered[], weight: number, sum: number }[]} */
  const pools = [];
  let offset = 0;
  rank.forEach((cell, index) => {
    const before = rank[index - 1];
    if (before) offset += before.width + (before.slot || cell.slot ? TRUNK_GAP : CELL_GAP);
    cell.offset = offset;
    // The main line of the graph stays straight; leaves and passing links give way.
    const weight = cell.slot || !cell.above.length ? 1 : 6;
    const pool = { cells: [cell], weight, sum: weight * (wishes[index] - offset) };
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const previous = pools.pop();
      pool.cells.push(...previous.cells);
      pool.weight += previous.weight;
      pool.sum += previous.sum;
    }
    pools.push(pool);
  });
  for (const { cells, sum, weight } of pools) {
    for (const cell of cells) cell.x = sum / weight + cell.offset;
  }
}

/** @param {Rank[]} ranks */
function placeDown(ranks) {
  let y = 0;
  ranks.forEach((rank, index) => {
    const slant = Math.max(0, ...rank.flatMap((cell) =>
      cell.above.map((upper) => Math.abs(upper.cell.x + upper.shift - cell.x))));
    const atEdge = index === 1 || index === ranks.length - 1;
    if (index) y += (atEdge ? 7 : RANK_GAP) + Math.min(22, Math.floor(slant / 14));
    rank.top = y;
    y += Math.max(0, ...rank.map((cell) => cell.height));
    rank.bottom = y;
    for (const cell of rank) cell.y = cell.above.length ? rank.top : y - cell.height;
  });
  return y;
}

/** @param {Link} link @param {Rank[]} ranks @returns {Point[]} */
function pointsOf({ chain }, ranks) {
  return chain.flatMap(({ cell, at }, index) => {
    const { top, bottom } = ranks[cell.rank];
    const x = cell.x + at;
    if (cell.slot) return [[x, top], [x, bottom]];
    return index ? [[x, top], [x, cell.y]] : [[x, cell.y + cell.height], [x, bottom]];
  });
}
