// Unpacks what cuwhy wrote into the page. `html/columns.rs` and `html/story.rs` are the other side.

import { byId } from "./dom.js";
import { firstAbove } from "./lanes.js";

/**
 * @typedef {[number, number]} Stretch Start and end, in nanoseconds on the trace's clock.
 * @typedef {"kernel" | "graph" | "copy" | "memset" | "call" | "wait" | "range" | "operator" | "overhead" | "idle" | "step" | "start-up"} Style
 * @typedef {{name: string, style: Style, full?: string, cause?: number, isOpen?: boolean, isSlow?: boolean, facts?: [string, string][]}} Label
 * @typedef {{text: string, cause: number | null, isInferred: boolean, holdsEnd: boolean}} Reason
 *   Why an item came no sooner. `holdsEnd`: it was the item's end that waited, not its start.
 * @typedef {{name: string, note: string, kind: "steps" | "idle" | "stream" | "ranges" | "calls" | "overhead", from: number, to: number}} Track
 *   It holds the items `from` to `to`, sorted by start.
 * @typedef {{name: string, isGpu: boolean, tracks: Track[]}} Group
 * @typedef {{name: string, summary: string, hasFix: boolean, idleNs: number, isBlamed: boolean}} Cause
 * @typedef {{causes: number[], gain: {ns: number, ofNs: number, unit: string, spanNs: number, drawnNs: number} | null, reasons: (string | null)[], lostNs: number, where: string[], paragraphs: Paragraph[],
 *   worst: Stretch, item: number | null, explanation: number, hasPrediction: boolean}} Finding
 * @typedef {{relation: string, what: string, isInferred: boolean, site: string | null, item: number | null}} Step
 * @typedef {{summary: string, next: string, suspects: {kernel: string, where: string | null, count: number}[],
 *   memory: {holders: {where: string | null, bytes: number}[]} | null}} Crash As in the report's JSON.
 * @typedef {{number: number, parts: [before: string, marked: string, after: string], doubt: string}} SourceLine
 * @typedef {string | SourceLine} Paragraph
 * @typedef {{letter: string, gain: string, kind: string, where: string, paragraphs: Paragraph[]}} Hint
 * @typedef {{headline: string, hasCause: boolean, stall: Stretch, advice: string[], chains: Step[][], openCalls: Step[],
 *   stacks: {title: string, frames: string[]}[], doubts: string[]}} Hang
 * @typedef {{cause: number, reason: string | null, summary: string, site: string | null, source: SourceLine | null,
 *   finding: number | null, fix: string | null, hint: string | null}} Explanation Why a block lost time. It has a fix if
 *   it belongs to a finding, and a hint if its own work could be faster.
 *
 * @typedef {object} Story
 * @property {string} title
 * @property {string} madeBy
 * @property {string} verdict
 * @property {string} headline
 * @property {string[]} notices
 * @property {Stretch} extent All that was recorded.
 * @property {Stretch} home The span, from its first moment to its last.
 * @property {number} spanNs
 * @property {Stretch[]} blind Where GPU records are missing.
 * @property {Stretch[]} summarised
 * @property {Cause[]} causes Those that deserve a colour come first.
 * @property {Finding[]} findings
 * @property {Hint[]} hints What faster kernels would gain.
 * @property {boolean} hintsLead The verdict is the first hint.
 * @property {string | null} plan
 * @property {{isPerStep: boolean, lines: {site: string | null, ns: number, share: number}[]} | null} gpuTime
 * @property {Explanation[]} explanations Others count them from 1.
 * @property {Record<number, [number, number][] | undefined>} heldBy For a step's or a request's item: explanations, each with its time.
 * @property {{error: Crash, earlier: {summary: string, where: string | null}[], item: number | null} | null} crash
 * @property {Hang | null} hang
 * @property {Group[]} groups
 * @property {Label[]} labels
 * @property {Reason[]} reasons
 * @property {{site: string, frames: string[]}[]} places
 *
 * @typedef {{item: number, name?: string, reason: Reason | undefined, target: number, waits?: Waits}} Link
 *   One step of a chain.
 * @typedef {{rows: [number, number, number][], nodes: [number, string][], own: string[]}} Samples
 *   A row has a start, a length and a node; a node has its parent and its name. Nodes count from 1.
 *   `own` names the threads that run the user's code.
 * @typedef {{start: Float64Array, end: Float64Array, hollow?: Float64Array}} Times
 */

const NOTHING = -1;
/** What an item waited for lies outside the part of the trace that the page holds. */
export const LEFT_OUT = -2;

/** Reads LEB128 numbers, with arithmetic since times outgrow 32 bits. */
class Reader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  unsigned() {
    const first = this.bytes[this.at++];
    if (first < 128) return first;
    let value = first & 127;
    for (let scale = 128; ; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  }

  signed() {
    const value = this.unsigned();
    return value & 1 ? -(value + 1) / 2 : value / 2;
  }

  /**
   * @template {Uint8Array | Uint16Array | Uint32Array | Int32Array | Float64Array} Column
   * @param {Column} column
   */
  fill(column) {
    for (let item = 0; item < column.length; item++) column[item] = this.unsigned();
    return column;
  }
}

/** @param {string} id An element that holds deflated bytes in Base64. */
async function unpack(id) {
  const text = atob(byId(id).textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** For each item, the one thing that it waited for, and why. */
class Waits {
  /**
   * @param {Story} story
   * @param {Reader} reader
   * @param {number} count
   */
  constructor(story, reader, count) {
    this.reasons = story.reasons;
    /** An index into `reasons` plus one, or zero. */
    this.reason = new Uint16Array(count);
    this.target = new Int32Array(count).fill(NOTHING);
    const offsets = new Float64Array(story.reasons.length + 1);
    for (let item = 0; item < count; item++) {
      const reason = (this.reason[item] = reader.unsigned());
      if (reason) this.target[item] = item + (offsets[reason] += reader.signed());
    }
  }

  /**
   * @param {number} item
   * @param {number} at Where its wait is stored.
   * @returns {Link}
   */
  link(item, at) {
    return {
      item,
      reason: this.reasons[this.reason[at] - 1],
      target: this.target[at],
      waits: this,
    };
  }
}

/**
 * A hang's chain, whose steps are the calls that submitted the unfinished work.
 * @param {Step[]} steps
 * @returns {Link[]}
 */
export function stalledChain(steps) {
  return steps.flatMap(({ item, what }, at) => {
    const next = steps.at(at + 1);
    const reason = next && {
      text: next.relation,
      cause: null,
      isInferred: next.isInferred,
      holdsEnd: false,
    };
    return item === null ? [] : [{ item, name: what, reason, target: NOTHING }];
  });
}

/** Everything on the timeline, as columns that an item's number indexes. */
export class Items {
  /**
   * @param {Story} story
   * @param {Reader} reader
   * @param {Samples} samples
   */
  constructor(story, reader, samples) {
    this.story = story;
    this.samples = samples;
    this.tracks = story.groups.flatMap((group) => group.tracks);
    const count = (this.count = this.tracks.at(-1)?.to ?? 0);
    this.start = new Float64Array(count);
    for (let item = 0, time = 0; item < count; item++) this.start[item] = time += reader.signed();
    this.end = reader.fill(new Float64Array(count));
    for (let item = 0; item < count; item++) this.end[item] += this.start[item];
    this.label = reader.fill(new Uint32Array(count));
    /** An index into `story.places` plus one, or zero; `gapCause` and `explanation` count likewise. */
    this.place = reader.fill(new Uint32Array(count));
    this.gapCause = reader.fill(new Uint8Array(count));
    this.explanation = reader.fill(new Uint32Array(count));
    /** How many records a summary stands for, or zero. */
    this.merged = reader.fill(new Uint32Array(count));
    /** The part of a summary that none of its records covers. */
    this.hollow = reader.fill(new Float64Array(count));
    /** The number that `cuwhy why` takes, or zero. */
    this.number = new Uint32Array(count);
    for (let item = 0, last = 0; item < count; item++) this.number[item] = last += reader.signed();
    this.waits = new Waits(story, reader, count);
    /** Where an item waited only for a call to submit it: what that half of the call waited for. */
    this.onwardWaits = new Waits(story, reader, count);
  }

  /** @param {number} item */
  length(item) {
    return this.end[item] - this.start[item];
  }

  /** @param {number} item */
  labelOf(item) {
    return this.story.labels[this.label[item]];
  }

  /** @returns {Story["places"][number] | undefined} */
  placeOf(/** @type {number} */ item) {
    return this.story.places[this.place[item] - 1];
  }

  /** @returns {Explanation | undefined} */
  explanationOf(/** @type {number} */ item) {
    return this.story.explanations[this.explanation[item] - 1];
  }

  /** @param {number} item */
  trackOf(item) {
    return /** @type {Track} */ (this.tracks.find((track) => item < track.to));
  }

  /**
   * The GPU's whole gap, of which an idle block is one cause's part.
   * @param {number} item
   * @returns {Stretch}
   */
  gapAround(item) {
    const { from, to } = this.trackOf(item);
    let [first, last] = [item, item];
    while (first > from && this.end[first - 1] === this.start[first]) first--;
    while (last + 1 < to && this.start[last + 1] === this.end[last]) last++;
    return [this.start[first], this.end[last]];
  }

  /**
   * An idle block lasts until the next work on its GPU.
   * @param {number} item
   * @returns {Link}
   */
  idleLink(item) {
    const track = this.trackOf(item);
    const gpu = this.story.groups.find(({ tracks }) => tracks.includes(track));
    let target = NOTHING;
    for (const { kind, from, to } of gpu?.tracks ?? []) {
      const next = firstAbove(this.start, this.end[item] - 0.5, from, to);
      const isSooner = target < 0 || this.start[next] < this.start[target];
      if (kind === "stream" && next < to && isSooner) target = next;
    }
    const cause = this.labelOf(item).cause ?? null;
    const reason = { text: "lasts until", cause, isInferred: false, holdsEnd: true };
    return { item, target, reason: target < 0 ? undefined : reason };
  }

  /**
   * The item, what it waited for, what that waited for, and so on.
   * @param {number} item
   * @param {number} length
   */
  chain(item, length) {
    const chain = [this.labelOf(item).style === "idle" ? this.idleLink(item) : this.waits.link(item, item)];
    while (chain.length < length) {
      const last = chain[chain.length - 1];
      if (last.target < 0) break;
      const isOnward = last.waits === this.waits && this.onwardWaits.reason[last.item];
      chain.push(
        isOnward
          ? this.onwardWaits.link(last.target, last.item)
          : this.waits.link(last.target, last.target),
      );
    }
    return chain;
  }

  /**
   * When each operation would run once the finding is fixed.
   * @param {number} finding
   * @returns {Promise<Times>}
   */
  async predict(finding) {
    const reader = new Reader(await unpack(`prediction-${finding}`));
    const [start, end, hollow] = [this.start.slice(), this.end.slice(), this.hollow.slice()];
    let previousEnd = 0;
    for (const track of this.tracks.filter(({ kind }) => kind === "stream")) {
      for (let item = track.from; item < track.to; item++) {
        start[item] = previousEnd + reader.signed();
        const growth = reader.signed();
        previousEnd = end[item] = start[item] + this.end[item] - this.start[item] + growth;
        if (this.merged[item]) hollow[item] = Math.max(0, hollow[item] + growth);
      }
    }
    return { start, end, hollow };
  }
}

export async function load() {
  const [story, samples, columns] = await Promise.all(["story", "samples", "columns"].map(unpack));
  const parse = (/** @type {Uint8Array} */ bytes) => JSON.parse(new TextDecoder().decode(bytes));
  return new Items(parse(story), new Reader(columns), parse(samples));
}
