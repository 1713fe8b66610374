// The chart of the times of steps or requests.

/** @import { State } from "./state.js" */
import { cleared, frame } from "./axis.js";
import { byId } from "./dom.js";
import { duration } from "./format.js";
import { GUTTER } from "./viewport.js";

const WIDEST_BAR = 40;

/**
 * Where steps share a bar, it stands for the slowest of them.
 * @param {State} state
 */
function stepBars({ items, steps, view }) {
  const count = Math.min(steps.length, Math.max(1, Math.floor(view.width / 2)));
  const bars = new Array(count);
  steps.forEach((step, at) => {
    const bar = Math.floor((at * count) / steps.length);
    if (bars[bar] === undefined || items.length(step) > items.length(bars[bar])) bars[bar] = step;
  });
  return { bars: /** @type {number[]} */ (bars), pitch: Math.min(WIDEST_BAR, view.width / count) };
}

/** @param {State} state */
export function paintSteps(state) {
  const { items, palette, slowest, typical, view } = state;
  if (typical === undefined || slowest === undefined) return;
  const canvas = cleared("steps", state);
  const { pen, height } = canvas;
  const { bars, pitch } = stepBars(state);
  const usual = items.length(typical);
  // One huge step must not flatten the others.
  const scale = (height - 8) / Math.max(1, Math.min(items.length(slowest), 5 * usual));
  bars.forEach((step, at) => {
    const isShown = items.end[step] > view.start && items.start[step] < view.end;
    const colour = items.labelOf(step).isSlow ? "alarm" : isShown ? "accent" : "concurrency";
    const bar = Math.min(height - 4, items.length(step) * scale);
    pen.fillStyle = palette.css(step === state.step ? "text" : colour);
    pen.fillRect(GUTTER + at * pitch, height - 1 - bar, Math.max(1, pitch - 1), bar);
  });
  frame(canvas, state, `${items.trackOf(typical).name}, median ${duration(usual)}`);
}

/**
 * @param {State} state
 * @param {MouseEvent} event
 * @returns {number | undefined}
 */
export function stepAt(state, { offsetX }) {
  const { bars, pitch } = stepBars(state);
  return bars[Math.floor((offsetX - GUTTER) / pitch)];
}

/** @param {State} state */
export function listenToSteps(state) {
  const chart = byId("steps");
  chart.hidden = state.typical === undefined;
  chart.addEventListener("click", (event) => state.compare(stepAt(state, event) ?? null));
}
