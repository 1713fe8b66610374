// A flame graph of what the host did in a stretch of time.

/** @import { Items, Stretch } from "./data.js" */
import { make } from "./dom.js";
import { duration } from "./format.js";

/** @typedef {{time: number, under: Map<string, Flame>}} Flame */

const UNSAMPLED = "not sampled";
const LEAST_SHARE = 0.015;
const MOST_ITEMS = 20000;
const MOST_THREADS = 4;

/**
 * @param {Flame} parent
 * @param {string} name
 * @param {number} time
 */
function grow(parent, name, time) {
  const flame = parent.under.get(name) ?? { time: 0, under: new Map() };
  parent.under.set(name, flame);
  flame.time += time;
  return flame;
}

/**
 * @param {Flame} root
 * @param {Items} items
 * @param {Stretch} stretch
 */
function addSamples(root, { samples: { rows, nodes } }, [from, to]) {
  for (const [start, length, leaf] of rows) {
    if (start >= to) break;
    const time = Math.min(to, start + length) - Math.max(from, start);
    const names = [];
    for (let node = leaf; node && time > 0; node = nodes[node - 1][0]) names.push(nodes[node - 1][1]);
    names.reduceRight((parent, name) => grow(parent, name, time), root);
  }
}

/**
 * Without samples, ranges, operators and calls nest as they lie in each other.
 * @param {Flame} root
 * @param {Items} items
 * @param {Stretch} stretch
 */
function addRecords(root, items, [from, to]) {
  /** @type {Map<string, number[]>} */
  const threads = new Map();
  for (const track of items.tracks.filter(({ kind }) => kind === "ranges" || kind === "calls")) {
    const own = threads.get(track.name) ?? [];
    for (let item = track.from; item < track.to && items.start[item] < to; item++) {
      if (items.end[item] > from && own.length < MOST_ITEMS) own.push(item);
    }
    if (own.length > 0) threads.set(track.name, own);
  }
  for (const [name, own] of threads) {
    const open = [{ end: Infinity, flame: grow(root, name, to - from) }];
    for (const item of own.sort((a, b) => items.start[a] - items.start[b] || items.end[b] - items.end[a])) {
      while (open[open.length - 1].end <= items.start[item]) open.pop();
      const around = open[open.length - 1];
      const end = Math.min(around.end, items.end[item]);
      const time = Math.min(to, end) - Math.max(from, items.start[item]);
      open.push({ end, flame: grow(around.flame, items.labelOf(item).name, Math.max(0, time)) });
    }
  }
}

/**
 * @param {Flame} parent
 * @param {number} least
 * @returns {HTMLElement[]}
 */
function flameBoxes(parent, least) {
  const notable = [...parent.under].filter(([, { time }]) => time >= least);
  return notable
    .sort(([, a], [, b]) => b.time - a.time)
    .map(([name, flame]) => {
      const text = `${name} · ${duration(flame.time)}`;
      const label = Object.assign(make("span", "", make("b", "", name), make("i", "", duration(flame.time))), { title: text });
      const box = make("div", name === UNSAMPLED ? "frame unsampled" : "frame", label, make("div", "", ...flameBoxes(flame, least)));
      box.style.width = `${(100 * flame.time) / parent.time}%`;
      return box;
    });
}

/**
 * @param {Items} items
 * @param {Stretch} stretch
 */
export function flameGraph(items, stretch) {
  /** @type {Flame} */
  const root = { time: 0, under: new Map() };
  addSamples(root, items, stretch);
  const isSampled = root.under.size > 0;
  if (!isSampled) addRecords(root, items, stretch);
  // A thread with no line of its own, asleep throughout, is a library's idle worker.
  const isIdle = (/** @type {Flame} */ { under }) => under.size === 1 && under.has("(waits)");
  const length = stretch[1] - stretch[0];
  const threads = [...root.under].filter(([, thread]) => !isIdle(thread) || root.under.size === 1);
  const isOwn = (/** @type {string} */ name) => Number(items.samples.own.includes(name));
  threads.sort(([a, first], [b, second]) => isOwn(b) - isOwn(a) || second.time - first.time);
  // Each thread has the whole width, so that a box's width is its share of the time.
  const graphs = threads.slice(0, MOST_THREADS).map(([name, thread]) => {
    if (thread.time < length) grow(thread, UNSAMPLED, length - thread.time);
    const whole = { time: Math.max(length, thread.time), under: thread.under };
    const boxes = flameBoxes({ time: whole.time, under: new Map([[name, whole]]) }, LEAST_SHARE * length);
    return make("div", "flame", ...boxes);
  });
  const source = isSampled ? "samples" : "ranges and calls";
  const title = `What the host did in these ${duration(length)}, from its ${source}`;
  return graphs.length > 0 && length > 0 ? [make("h2", "", title), ...graphs] : [];
}
