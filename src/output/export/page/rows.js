// The timeline's rows: which there are, and where each one lies.

/** @import { Group, Items, Times, Track } from "./data.js" */
/** @import { Lane } from "./lanes.js" */
import { Concurrency, gapLane, splitIntoLanes } from "./lanes.js";

const HEADING_HEIGHT = 24;
const BOTTOM_MARGIN = 6;
const STRIP_HEIGHT = 36;
const STEPS_HEIGHT = 20;
const LANE_HEIGHTS = { least: 15, most: 34 };

/**
 * @typedef {object} Row
 * @property {Section} section
 * @property {string} name
 * @property {string} note
 * @property {Lane[]} lanes
 * @property {boolean} [isHeading]
 * @property {boolean} [repeatsName] It belongs to the same thread as the row above.
 * @property {Concurrency} [concurrency]
 * @property {Track} [track]
 * @property {Lane} [gaps]
 * @property {number} top
 * @property {number} height
 */

/** A GPU, a process, or a GPU's predicted work, under one heading. */
export class Section {
  /**
   * @param {Items} items
   * @param {Group} group
   * @param {Times} times
   * @param {string} name
   */
  constructor(items, group, times, name) {
    this.group = group;
    this.times = times;
    this.isPredicted = times !== items;
    this.isFolded = false;
    /** How much later it is drawn than it ran. */
    this.shift = 0;
    /** @type {Row[]} */
    this.rows = [];
    this.add({ name, isHeading: true });
    if (group.isGpu) {
      const streams = group.tracks.filter(({ kind }) => kind === "stream");
      this.concurrency = new Concurrency(items, streams, times);
      const { concurrency } = this;
      this.add({ name: "running at once", note: `max ${concurrency.peak}`, concurrency });
    }
    for (const track of group.tracks) {
      if (this.isPredicted && track.kind !== "stream") continue;
      const lanes = splitIntoLanes(track, times);
      const repeatsName = this.rows.at(-1)?.name === track.name;
      this.add({ name: track.name, note: track.note, repeatsName, track, lanes });
    }
  }

  /**
   * The same rows, drawn at another time.
   * @param {number} shift
   * @param {string} name
   * @returns {Section}
   */
  shifted(shift, name) {
    const section = Object.assign(Object.create(Section.prototype), this, { shift, isFolded: false });
    const rows = this.rows.filter(({ concurrency, track }) => !concurrency && track?.kind !== "overhead");
    section.rows = rows.map((row) => ({ ...row, section, name: row.isHeading ? name : row.name }));
    return section;
  }

  /** @param {Partial<Row> & {name: string}} row */
  add(row) {
    this.rows.push({ section: this, note: "", lanes: [], top: 0, height: 0, ...row });
  }
}

/** Zero for a row that grows with the room. */
function fixedHeight(/** @type {Row} */ row) {
  if (row.isHeading) return HEADING_HEIGHT;
  if (row.concurrency) return STRIP_HEIGHT;
  if (row.track?.kind === "steps") return Math.max(STEPS_HEIGHT, row.lanes.length * LANE_HEIGHTS.least);
  return row.track?.kind === "overhead" ? row.lanes.length * LANE_HEIGHTS.least : 0;
}

export class Rows {
  /** @param {Items} items */
  constructor(items) {
    this.items = items;
    this.recorded = items.story.groups.map((group) => new Section(items, group, items, group.name));
    /** @type {Section[]} */
    this.predicted = [];
    /** @type {Section[]} A typical step, under the chosen one. */
    this.typical = [];
    /** @type {Row[]} */
    this.shown = [];
    this.height = 0;
    /** @type {Map<Track, Row>} */
    this.byTrack = new Map();
    const gapStarts = new Float64Array(items.count);
    for (const row of this.recorded.flatMap((section) => section.rows)) {
      if (row.track) this.byTrack.set(row.track, row);
      if (row.track?.kind === "stream") row.gaps = gapLane(items, row.track, gapStarts);
    }
  }

  /**
   * @param {Times} times
   * @param {string} name
   */
  predict(times, name) {
    const gpus = this.items.story.groups.filter((group) => group.isGpu);
    const heading = (/** @type {Group} */ gpu) =>
      gpus.length > 1 ? `${name} · ${gpu.name}` : name;
    this.predicted = gpus.map((gpu) => new Section(this.items, gpu, times, heading(gpu)));
  }

  /**
   * Lanes grow to fill the room, and shrink only so far before the timeline scrolls.
   * @param {number} room
   */
  layOut(room) {
    const sections = this.recorded.flatMap((section) => [
      section,
      ...[...this.predicted, ...this.typical].filter(({ group }) => group === section.group),
    ]);
    this.shown = sections.flatMap(({ rows, isFolded }) => (isFolded ? rows.slice(0, 1) : rows));
    const free = this.shown.reduce((left, row) => left - fixedHeight(row), room - BOTTOM_MARGIN);
    const lanes = this.shown.reduce(
      (sum, row) => sum + (fixedHeight(row) ? 0 : row.lanes.length),
      0,
    );
    const fitting = Math.floor(free / Math.max(1, lanes));
    const laneHeight = Math.min(LANE_HEIGHTS.most, Math.max(LANE_HEIGHTS.least, fitting));
    this.height = 0;
    for (const row of this.shown) {
      row.top = this.height;
      row.height = fixedHeight(row) || row.lanes.length * laneHeight;
      this.height += row.height;
    }
  }

  /** @param {number} y */
  at(y) {
    return this.shown.find((row) => y >= row.top && y < row.top + row.height);
  }

  /**
   * The row and the lane of a recorded item.
   * @param {number} item
   */
  find(item) {
    const row = /** @type {Row} */ (this.byTrack.get(this.items.trackOf(item)));
    const depth =
      row.lanes.length > 1 ? row.lanes.findIndex((lane) => lane.members.includes(item)) : 0;
    return { row, depth };
  }

  /**
   * Where a lane is drawn; in a folded section, that is on its heading.
   * @param {Row} row
   * @param {number} depth
   */
  box(row, depth) {
    if (row.section.isFolded) return { top: row.section.rows[0].top, height: HEADING_HEIGHT };
    const height = row.height / row.lanes.length;
    const margin = height >= 22 ? 3 : height >= 17 ? 2 : 1;
    return { top: row.top + depth * height + margin, height: height - 2 * margin };
  }
}
