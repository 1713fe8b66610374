// Finds items by name, by their stream or thread, or by a line or function that called them. An idle
// block is found by its cause and its line, and by the frames that the host was in meanwhile.

/** @import { Items } from "./data.js" */
/** @import { Lane } from "./lanes.js" */
import { firstAbove } from "./lanes.js";

const LONG_BLOCK_NS = 1e6;

/**
 * @param {Items} items
 * @param {(text?: string) => boolean} has
 */
function idleMatches(items, has) {
  const { nodes, rows } = items.samples;
  const inFrame = [false];
  // A node comes after its parent. Those without one are threads, which have their own rows.
  for (const [parent, name] of nodes) inFrame.push(inFrame[parent] || (parent > 0 && has(name)));
  const sampled = rows.filter(([, , leaf]) => inFrame[leaf]);
  const explained = [false, ...items.story.explanations.map(({ cause, reason, site }) => has(`${items.story.causes[cause].name}: ${reason ?? ""}`) || has(site ?? ""))];
  /** @type {Set<number>} */
  const found = new Set();
  for (const { from, to } of items.tracks.filter(({ kind }) => kind === "idle")) {
    for (let item = from; item < to; item++) if (explained[items.explanation[item]]) found.add(item);
    for (const [start, length] of sampled) {
      // A sample stands for a millisecond or so, and says nothing of a block that it mostly misses.
      const item = firstAbove(items.end, start + length / 2, from, to);
      const shared = Math.min(items.end[item], start + length) - Math.max(items.start[item], start);
      if (item < to && 2 * shared >= Math.min(length, LONG_BLOCK_NS)) found.add(item);
    }
  }
  return found;
}

export class Search {
  /**
   * @param {Items} items
   * @param {string} query
   */
  constructor(items, query) {
    const words = query.trim().toLowerCase();
    const has = (/** @type {string} */ text = "") =>
      words !== "" && text.toLowerCase().includes(words);
    const labels = items.story.labels.map(({ name, full }) => has(name) || has(full));
    const places = [false, ...items.story.places.map(({ site, frames }) => has(site) || frames.some(has))];
    const tracks = items.tracks.filter(({ name }) => has(name));
    const idle = idleMatches(items, has);
    this.items = items;
    this.isActive = words !== "";
    this.isMatch = (/** @type {number} */ item) =>
      !items.merged[item] && (labels[items.label[item]] ||
        places[items.place[item]] ||
        idle.has(item) ||
        tracks.some(({ from, to }) => from <= item && item < to));
    /** @type {WeakMap<Lane, Lane>} */
    this.lanes = new WeakMap();
    /** @type {number[]} In no order of time, since sorting a million would stall typing. */
    this.matches = [];
    for (let item = 0; this.isActive && item < items.count; item++) {
      if (this.isMatch(item)) this.matches.push(item);
    }
  }

  /** @param {Lane} lane */
  within(lane) {
    const matching = this.lanes.get(lane) ?? lane.filter(this.isMatch);
    this.lanes.set(lane, matching);
    return matching;
  }

  /**
   * The match after or before an item in time, going round at the ends, and its place among all.
   * @param {number} time
   * @param {number} item Breaks ties; -1 if there is only a time.
   * @param {1 | -1} direction
   */
  step(time, item, direction) {
    const { start } = this.items;
    const precedes = (/** @type {number} */ a, /** @type {number} */ b) =>
      (start[a] - start[b] || a - b) < 0;
    const ahead = this.matches.filter(
      (match) => direction * (start[match] - time || match - item) > 0,
    );
    const found = (ahead.length ? ahead : this.matches).reduce((best, match) =>
      precedes(match, best) === direction > 0 ? match : best,
    );
    return {
      item: found,
      place: this.matches.filter((match) => precedes(match, found)).length + 1,
    };
  }
}
