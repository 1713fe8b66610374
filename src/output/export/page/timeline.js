// Paints the rows.

/** @import { Row } from "./rows.js" */
/** @import { State } from "./state.js" */
import { Brush, fitted, hatch } from "./brush.js";
import { paintChains } from "./chain.js";
import { byId, surface } from "./dom.js";
import { duration } from "./format.js";
import { firstAbove } from "./lanes.js";
import { GUTTER } from "./viewport.js";

const DIMMED = 0.18;
/** Boundaries that are closer than this would hide the work. */
const MIN_STEP_PIXELS = 12;

/**
 * The width that the rows' names need.
 * @param {State} state
 */
export function namesWidth({ palette, rows }) {
  const { pen } = surface("timeline");
  const measure = (/** @type {string} */ text, /** @type {number} */ size) => {
    pen.font = palette.font(400, size);
    return pen.measureText(text).width;
  };
  const named = rows.recorded.flatMap((it) => it.rows).filter(({ track }) => track);
  return named.reduce((most, row) => Math.max(most, measure(row.name, 12) + measure(row.note, 10) + 24), 0);
}

/** @param {State} state */
export function paintTimeline(state) {
  const { pen, width, height } = surface("timeline");
  const { palette, view } = state;
  const { scrollTop } = byId("scroller");
  pen.fillStyle = palette.css("page");
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = palette.css("grid");
  for (const time of view.ticks().times) pen.fillRect(Math.round(view.x(time)), 0, 1, height);
  paintBoundaries(pen, state, height);

  const rows = state.rows.shown.filter(
    (row) => row.top + row.height > scrollTop && row.top < scrollTop + height,
  );
  pen.save();
  pen.translate(0, -scrollTop);
  paintFocus(pen, state, scrollTop, height);
  const brush = new Brush(pen, view);
  pen.font = palette.font();
  for (const row of rows) {
    const { shift } = row.section;
    paintRow(shift ? new Brush(pen, view.earlier(shift)) : brush, state, row);
    if (shift) veilOtherSteps(pen, state, row, width);
  }
  pen.fillStyle = palette.css("panel");
  pen.fillRect(0, scrollTop, GUTTER, height);
  pen.fillStyle = palette.css("line");
  pen.fillRect(GUTTER - 1, scrollTop, 1, height);
  for (const row of rows) paintName(pen, state, row, width);

  pen.beginPath();
  pen.rect(GUTTER, scrollTop, width, height);
  pen.clip();
  paintChains(pen, state);
  pen.restore();
}

/**
 * A line through all rows where a step or the start-up ends.
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 * @param {number} height
 */
function paintBoundaries(pen, { palette, rows, view }, height) {
  const [lane, beside] = rows.recorded[0]?.rows.find(({ track }) => track?.kind === "steps")?.lanes ?? [];
  // The ends of requests that run side by side divide nothing.
  if (!lane || beside) return;
  const [first, stop] = [view.start, view.end].map((time) => firstAbove(lane.end, time));
  const pixels = (lane.end[stop - 1] - lane.end[first]) / view.nsPerPixel;
  const isCrowded = pixels < (stop - 1 - first) * MIN_STEP_PIXELS;
  pen.fillStyle = palette.css("overhead");
  for (let at = first; at < (isCrowded ? Math.min(stop, 1) : stop); at++) {
    pen.fillRect(Math.round(view.x(lane.end[at])) - 1, 0, 1, height);
  }
}

/**
 * The finding's worst instance, or the stretch being measured.
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 * @param {number} top
 * @param {number} height
 */
function paintFocus(pen, { focus, palette, view }, top, height) {
  if (!focus) return;
  const [left, right] = focus.stretch.map((time) => Math.round(view.clampedX(time)));
  pen.fillStyle = `${palette.css(focus.colour)}17`;
  pen.fillRect(left, top, right - left, height);
  pen.fillStyle = `${palette.css(focus.colour)}80`;
  for (const x of [left, right]) pen.fillRect(x, top, 1, height);
}

/**
 * @param {Brush} brush
 * @param {State} state
 * @param {Row} row
 */
function paintRow(brush, state, row) {
  const { items, palette, rows, search } = state;
  const { pen, view } = brush;
  if (row.concurrency) {
    // A prediction is drawn to the scale of its recording, so that the two can be compared.
    const peers = [...rows.recorded, ...rows.predicted].filter(
      ({ group }) => group === row.section.group,
    );
    const peak = Math.max(...peers.map(({ concurrency }) => concurrency?.peak ?? 0));
    const box = { top: row.top + 4, height: row.height - 6 };
    brush.strip([row.concurrency], peak, box, palette.css("concurrency"));
    if (row.section.isPredicted) paintSaving(pen, state, row);
  }
  const nameOf = (/** @type {number} */ item) => {
    const { name, isOpen, style } = items.labelOf(item);
    const fate = style === "kernel" ? "never ended" : "never returned";
    return items.merged[item] ? "" : isOpen ? `${name} · ${fate}` : name;
  };
  pen.globalAlpha = search.isActive ? DIMMED : 1;
  if (row.gaps) {
    const { top, height } = rows.box(row, 0);
    brush.lane(row.gaps, { top: Math.round(top + height / 2) - 1, height: 3 }, palette.ofGapBefore);
  }
  row.lanes.forEach((lane, depth) =>
    brush.lane(lane, rows.box(row, depth), palette.ofItem, nameOf),
  );
  pen.globalAlpha = 1;
  if (search.isActive) {
    row.lanes.forEach((lane, depth) =>
      brush.lane(search.within(lane), rows.box(row, depth), palette.ofItem, nameOf),
    );
  }
  if (row.track?.kind === "idle") {
    const visible = items.story.blind.filter(
      ([start, end]) => end > view.start && start < view.end,
    );
    for (const [start, end] of visible) {
      const [left, right] = [view.clampedX(start), view.clampedX(end)];
      if (right - left >= 1) hatch(pen, left, right, rows.box(row, 0), palette.css("cause-other"));
    }
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 * @param {Row} row
 * @param {number} width
 */
function veilOtherSteps(pen, { items, palette, typical = 0, view }, row, width) {
  const times = [items.start[typical], items.end[typical]];
  const [left, right] = times.map((time) => view.clampedX(time + row.section.shift));
  pen.fillStyle = `${palette.css("page")}d0`;
  pen.fillRect(0, row.top, left, row.height);
  pen.fillRect(right, row.top, width, row.height);
}

/**
 * An arrow from the predicted end to the recorded one.
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 * @param {Row} row
 */
function paintSaving(pen, { items, palette, prediction, view }, row) {
  const { home, spanNs, findings } = items.story;
  const gain = prediction === null ? 0 : (findings[prediction].gain?.spanNs ?? 0);
  const [left, right] = [view.clampedX(home[1] - gain), view.clampedX(home[1])];
  // Where the span has holes, the gain is not the distance between the two ends.
  if (right - left < 12 || spanNs !== home[1] - home[0]) return;
  const y = Math.round(row.top + row.height / 2);
  pen.fillStyle = palette.css("text");
  pen.fillRect(left + 3, y, right - left - 3, 1);
  for (const x of [left + 2, right - 1]) pen.fillRect(x, y - 6, 1, 13);
  pen.font = palette.font(600, 12);
  const text = `${duration(gain)} saved: ${duration(spanNs)} → ${duration(spanNs - gain)}`;
  const { width } = pen.measureText(text);
  if (width + 40 < right - left) {
    const x = (left + right - width) / 2;
    pen.fillStyle = palette.css("page");
    pen.fillRect(x - 8, y - 8, width + 16, 17);
    pen.fillStyle = palette.css("text");
    pen.fillText(text, x, y + 1);
  }
  pen.font = palette.font();
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 * @param {Row} row
 * @param {number} width
 */
function paintName(pen, { palette }, row, width) {
  if (row.isHeading) {
    const y = row.top + row.height / 2;
    pen.fillStyle = palette.css("band");
    pen.fillRect(0, row.top, width, row.height);
    pen.fillStyle = palette.css(row.section.isPredicted || row.section.shift ? "accent" : "text");
    pen.beginPath();
    const corners = row.section.isFolded
      ? [
          [12, -4],
          [17, 0],
          [12, 4],
        ]
      : [
          [10, -2],
          [18, -2],
          [14, 3],
        ];
    for (const [x, offset] of corners) pen.lineTo(x, y + offset);
    pen.fill();
    pen.font = palette.font(600, 12);
    pen.fillText(fitted(pen, row.name, width - 40), 26, y + 1);
    return;
  }
  const y = row.top + row.height / Math.max(1, row.lanes.length) / 2 + 0.5;
  pen.font = palette.font(400, 10);
  const noteWidth = pen.measureText(row.note).width;
  pen.fillStyle = palette.css("muted");
  pen.fillText(row.note, GUTTER - 8 - noteWidth, y);
  if (row.repeatsName) return;
  pen.font = palette.font(400, 12);
  pen.fillStyle = palette.css("text");
  pen.fillText(fitted(pen, row.name, GUTTER - 22 - noteWidth), 10, y);
}
