// Indexes that let a frame cost time by the pixel, not by the record.

/** @import { Items, Times, Track } from "./data.js" */

/** More overlap than this shares the last lane. */
const MAX_LANES = 16;

/**
 * The first position from `low` on whose value exceeds `value`.
 * @param {Float64Array} sorted
 * @param {number} value
 */
export function firstAbove(sorted, value, low = 0, high = sorted.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Items that follow one another without overlap. */
export class Lane {
  /**
   * @param {Uint32Array} members Sorted by start.
   * @param {Times} times
   */
  constructor(members, times) {
    const { hollow } = times;
    this.members = members;
    this.times = times;
    this.start = new Float64Array(members.length);
    this.end = new Float64Array(members.length);
    /** The time covered by the members before each position. */
    this.covered = new Float64Array(members.length + 1);
    for (let at = 0, reach = -Infinity; at < members.length; at++) {
      const item = members[at];
      this.start[at] = Math.max(reach, times.start[item]);
      this.end[at] = reach = Math.max(this.start[at], times.end[item]);
      const length = this.end[at] - this.start[at] - (hollow ? hollow[item] : 0);
      this.covered[at + 1] = this.covered[at] + Math.max(0, length);
    }
  }

  /** @param {(item: number) => boolean} keep */
  filter(keep) {
    return new Lane(this.members.filter(keep), this.times);
  }

  /**
   * The item at that time, or else the nearest within `slack`.
   * @param {number} time
   * @param {number} slack
   */
  itemAt(time, slack) {
    const next = firstAbove(this.end, time);
    const toNext = next < this.members.length ? this.start[next] - time : Infinity;
    const toPrevious = next > 0 ? time - this.end[next - 1] : Infinity;
    if (Math.min(toNext, toPrevious) > slack) return undefined;
    return this.members[toNext <= toPrevious ? next : next - 1];
  }
}

/**
 * Puts each item in the first free lane, so that nested items stack.
 * @param {Track} track
 * @param {Times} times
 */
export function splitIntoLanes(track, times) {
  const { start, end } = times;
  // Overheads of all threads share a row, and seldom have anything in sight.
  const most = track.kind === "overhead" ? 1 : MAX_LANES;
  const order = new Uint32Array(track.to - track.from);
  let isSorted = true;
  for (let item = track.from; item < track.to; item++) {
    order[item - track.from] = item;
    isSorted &&= item === track.from || start[item - 1] <= start[item];
  }
  if (!isSorted) order.sort((a, b) => start[a] - start[b] || a - b);

  const depths = new Uint8Array(order.length);
  const sizes = new Uint32Array(MAX_LANES);
  const freeAt = new Float64Array(MAX_LANES).fill(-Infinity);
  for (let at = 0; at < order.length; at++) {
    let depth = 0;
    while (depth < most - 1 && freeAt[depth] > start[order[at]]) depth++;
    freeAt[depth] = end[order[at]];
    sizes[(depths[at] = depth)]++;
  }
  const lanes = [...sizes].filter((size) => size > 0).map((size) => new Uint32Array(size));
  for (let at = order.length - 1; at >= 0; at--) lanes[depths[at]][--sizes[depths[at]]] = order[at];
  return lanes.map((members) => new Lane(members, times));
}

/**
 * The gaps of a stream that have a cause. Each stands for the operation that ends it.
 * @param {Items} items
 * @param {Track} track
 * @param {Float64Array} gapStarts Filled in for the track's items.
 */
export function gapLane(items, track, gapStarts) {
  const members = new Uint32Array(track.to - track.from);
  let count = 0;
  for (let item = track.from, reach = items.story.home[0]; item < track.to; item++) {
    gapStarts[item] = reach;
    if (items.gapCause[item] && reach < items.start[item]) members[count++] = item;
    reach = Math.max(reach, items.end[item]);
  }
  return new Lane(members.subarray(0, count), { start: gapStarts, end: items.start });
}

/**
 * A hung run's unfinished work is left out: it has no record, and may never have started.
 * @param {Items} items
 * @param {Track[]} streams
 */
function finishedWork(items, streams) {
  const members = new Uint32Array(streams.reduce((sum, { from, to }) => sum + to - from, 0));
  let count = 0;
  for (const { from, to } of streams) {
    for (let item = from; item < to; item++) {
      if (!items.labelOf(item).isOpen) members[count++] = item;
    }
  }
  return members.subarray(0, count);
}

/**
 * @param {Uint32Array} members
 * @param {Float64Array} column
 */
function sortedTimes(members, column) {
  const times = new Float64Array(members.length);
  for (let at = 0; at < members.length; at++) times[at] = column[members[at]];
  return times.sort();
}

/** How many operations run at each moment. */
export class Concurrency {
  /**
   * @param {Items} items
   * @param {Track[]} streams
   * @param {Times} times
   */
  constructor(items, streams, { start, end, hollow }) {
    const work = finishedWork(items, streams);
    const [starts, ends] = [sortedTimes(work, start), sortedTimes(work, end)];
    const moments = (this.moments = new Float64Array(2 * starts.length));
    /** From each moment to the next. It first holds the changes, which are then summed. */
    const level = (this.level = new Float64Array(moments.length));
    for (let started = 0, ended = 0, at = 0; at < moments.length; at++) {
      const isStart = started < starts.length && !(ends[ended] <= starts[started]);
      moments[at] = isStart ? starts[started++] : ends[ended++];
      level[at] = isStart ? 1 : -1;
    }
    // A summary counts by the share that it covers.
    for (const { from, to } of streams) {
      for (let item = from; item < to; item++) {
        if (!hollow?.[item]) continue;
        const empty = Math.min(1, hollow[item] / (end[item] - start[item]));
        level[firstAbove(moments, start[item]) - 1] -= empty;
        level[firstAbove(moments, end[item] - 0.5)] += empty;
      }
    }
    this.area = new Float64Array(moments.length);
    this.peak = level[0] ?? 0;
    for (let at = 1; at < moments.length; at++) {
      this.area[at] = this.area[at - 1] + level[at - 1] * (moments[at] - moments[at - 1]);
      level[at] += level[at - 1];
      this.peak = Math.max(this.peak, level[at]);
    }
    this.peak = Math.ceil(this.peak - 1e-6);
  }

  /**
   * The integral of the level up to that time.
   * @param {number} time
   */
  before(time) {
    const at = firstAbove(this.moments, time) - 1;
    return at < 0 ? 0 : this.area[at] + this.level[at] * (time - this.moments[at]);
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  mean(start, end) {
    return Math.max(0, (this.before(end) - this.before(start)) / (end - start));
  }
}
