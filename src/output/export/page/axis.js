// Paints the overview and the ruler above the rows.

/** @import { State } from "./state.js" */
import { Brush, hatch } from "./brush.js";
import { surface } from "./dom.js";
import { duration, instant } from "./format.js";
import { GUTTER } from "./viewport.js";

/**
 * @param {string} id
 * @param {State} state
 */
export function cleared(id, { palette }) {
  const { pen, width, height } = surface(id);
  pen.fillStyle = palette.css("page");
  pen.fillRect(0, 0, width, height);
  return { pen, width, height };
}

/**
 * The name on the left, and the lines around the strip.
 * @param {ReturnType<typeof surface>} surface
 * @param {State} state
 * @param {string} name
 */
export function frame({ pen, width, height }, { palette }, name) {
  pen.fillStyle = palette.css("panel");
  pen.fillRect(0, 0, GUTTER, height);
  pen.fillStyle = palette.css("line");
  pen.fillRect(GUTTER - 1, 0, 1, height);
  pen.fillRect(0, height - 1, width, 1);
  pen.font = palette.font();
  pen.fillStyle = palette.css("muted");
  pen.fillText(name, 10, height / 2);
}

/** @param {State} state */
export function paintOverview(state) {
  const canvas = cleared("overview", state);
  const { pen, height } = canvas;
  const { items, overview, palette, rows, view } = state;
  const brush = new Brush(pen, overview);
  const gpus = rows.recorded.flatMap(({ concurrency }) => concurrency ?? []);
  const peak = gpus.reduce((sum, gpu) => sum + gpu.peak, 0);
  brush.strip(gpus, peak, { top: 6, height: height - 16 }, palette.css("concurrency"));
  for (const [track, { lanes }] of rows.byTrack) {
    if (track.kind === "idle") brush.lane(lanes[0], { top: height - 9, height: 6 }, palette.ofItem);
  }
  for (const [start, end] of items.story.summarised) {
    const box = { top: 0, height: 5 };
    hatch(pen, overview.clampedX(start), overview.clampedX(end), box, palette.css("muted"));
  }

  const left = Math.max(GUTTER, overview.clampedX(view.start));
  const right = Math.max(left + 2, Math.min(GUTTER + view.width, overview.clampedX(view.end)));
  pen.fillStyle = `${palette.css("page")}80`;
  pen.fillRect(GUTTER, 0, left - GUTTER, height);
  pen.fillRect(right, 0, canvas.width - right, height);
  pen.strokeStyle = palette.css("accent");
  pen.lineWidth = 1.5;
  pen.strokeRect(left + 0.75, 0.75, right - left - 1.5, height - 2.5);
  frame(canvas, state, `whole span, ${duration(items.story.home[1] - items.story.home[0])}`);
}

/** @param {State} state */
export function paintRuler(state) {
  const canvas = cleared("ruler", state);
  const { pen, height } = canvas;
  const { focus, items, palette, view } = state;
  const { step, times } = view.ticks();
  pen.font = palette.font();
  for (const time of times) {
    const x = Math.round(view.x(time));
    pen.fillStyle = palette.css("line");
    pen.fillRect(x, 6, 1, height);
    pen.fillStyle = palette.css("muted");
    pen.fillText(instant(time, step), x + 5, height / 2);
  }
  if (focus && focus.stretch[1] > view.start && focus.stretch[0] < view.end) {
    const [left, right] = focus.stretch.map((time) => view.clampedX(time));
    const text = `${focus.name}${duration(focus.stretch[1] - focus.stretch[0])}`;
    pen.font = palette.font(600);
    const width = pen.measureText(text).width + 14;
    const x = Math.max(GUTTER, Math.min(canvas.width - width, (left + right - width) / 2));
    const hidden = times
      .map((time) => view.x(time))
      .filter((tick) => tick < x + width && tick + 80 > x);
    pen.fillStyle = palette.css("page");
    for (const tick of hidden) pen.fillRect(tick + 2, 0, 100, height);
    pen.fillStyle = palette.css(focus.colour);
    pen.fillRect(left, height - 4, Math.max(1, right - left), 3);
    pen.fillRect(x, 4, width, height - 6);
    pen.fillStyle = palette.get(focus.colour).ink;
    pen.fillText(text, x + 7, height / 2 + 1);
  }
  const isSummary = items.story.summarised.some(
    ([start, end]) => end > view.start && start < view.end,
  );
  frame(canvas, state, isSummary ? "summarised here" : "trace clock");
}
