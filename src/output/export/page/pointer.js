// Mouse, trackpad and touch.

/** @import { Child } from "./dom.js" */
/** @import { State } from "./state.js" */
import { causeChip } from "./answer.js";
import { itemTitle } from "./details.js";
import { byId, fill, make } from "./dom.js";
import { duration, instant } from "./format.js";
import { stepAt } from "./steps.js";
import { GUTTER } from "./viewport.js";

/** Less movement than this is a click. */
const DRAG_PIXELS = 4;
const SLACK_PIXELS = 3;

/** Where the pointer is on the time axis, for keys that zoom there. */
export const pointer = { x: /** @type {number | undefined} */ (undefined) };

/**
 * @param {State} state
 * @param {MouseEvent} event
 */
function under({ rows, view }, { offsetX: x, offsetY }) {
  const y = offsetY + byId("scroller").scrollTop;
  const row = rows.at(y);
  const time = view.time(x) - (row?.section.shift ?? 0);
  if (!row || x < GUTTER) return { row, time };
  const depth = Math.floor(((y - row.top) / row.height) * row.lanes.length);
  const item = row.lanes[depth]?.itemAt(time, SLACK_PIXELS * view.nsPerPixel);
  return { row, time, item, afterGap: item === undefined ? row.gaps?.itemAt(time, 0) : undefined };
}

/**
 * @param {State} state
 * @param {MouseEvent} event
 */
function hint(state, event) {
  const { items, view } = state;
  const { row, time, item, afterGap } = under(state, event);
  const line = (/** @type {string} */ text) => make("div", "muted", text);
  if (!row || row.isHeading) return [];
  if (event.offsetX < GUTTER) return [row.name];
  if (row.concurrency) {
    const mean = row.concurrency.mean(time, time + view.nsPerPixel);
    return [
      make("b", "", `${Number(mean.toFixed(1))} running at once`),
      line(`at ${instant(time)}`),
    ];
  }
  if (item !== undefined) {
    const { start, end } = row.section.times;
    const site = items.placeOf(item)?.site;
    const when = `${row.section.isPredicted ? "predicted: " : ""}${duration(end[item] - start[item])}`;
    return [
      make("b", "", itemTitle(state, item)),
      line(`${when} at ${instant(start[item])}`),
      site && make("code", "", site),
    ];
  }
  if (afterGap !== undefined && row.gaps) {
    const length = duration(items.start[afterGap] - row.gaps.times.start[afterGap]);
    return [
      make("b", "", causeChip(state, items.gapCause[afterGap] - 1)),
      line(`a gap of ${length} before ${items.labelOf(afterGap).name}`),
    ];
  }
  const isBlind = items.story.blind.some(([start, end]) => start <= time && time < end);
  return isBlind && row.section.group.isGpu ? ["The GPU's records are missing here."] : [];
}

/**
 * @param {Child[]} content
 * @param {MouseEvent} event
 */
function showTooltip(content, event) {
  const tooltip = byId("tooltip");
  tooltip.hidden = content.length === 0;
  fill(tooltip, ...content);
  const place = (
    /** @type {number} */ at,
    /** @type {number} */ size,
    /** @type {number} */ room,
  ) => `${Math.max(0, at + 14 + size > room ? at - 10 - size : at + 14)}px`;
  tooltip.style.left = place(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = place(event.clientY, tooltip.offsetHeight, innerHeight);
}

/**
 * @param {HTMLElement} element
 * @param {(start: PointerEvent, last: PointerEvent, now: PointerEvent) => void} drag
 * @param {(event: PointerEvent) => void} click
 */
export function onDrag(element, drag, click) {
  /** @type {PointerEvent | undefined} */
  let start;
  /** @type {PointerEvent | undefined} Set once the pointer has moved far enough. */
  let last;
  element.addEventListener("pointerdown", (event) => {
    // A second finger makes it a pinch.
    if (!event.isPrimary) start = undefined;
    if (event.button !== 0 || !event.isPrimary) return;
    [start, last] = [event, undefined];
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    if (start?.pointerId !== event.pointerId) return;
    if (!last && Math.hypot(event.x - start.x, event.y - start.y) < DRAG_PIXELS) return;
    drag(start, last ?? start, event);
    last = event;
  });
  element.addEventListener("pointerup", (event) => {
    if (start && !last) click(event);
  });
  element.addEventListener("lostpointercapture", () => (start = undefined));
}

/**
 * @param {State} state
 * @param {WheelEvent} event
 */
function turnWheel(state, event) {
  const scroller = byId("scroller");
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  const [across, down] = [event.deltaX * unit, event.deltaY * unit];
  const canScroll =
    event.target === byId("timeline") && scroller.scrollHeight > scroller.clientHeight;
  const zoom = (/** @type {number} */ amount) => state.view.zoom(Math.exp(amount), event.offsetX);
  // A pinch arrives as small steps with Ctrl held, and a wheel as steps of about 100.
  if (event.ctrlKey || event.metaKey) zoom(Math.max(-30, Math.min(30, down)) / 100);
  else if (event.shiftKey || Math.abs(across) > Math.abs(down)) state.view.pan(across || down);
  else if (canScroll) return;
  else zoom(down / 400);
  event.preventDefault();
  byId("tooltip").hidden = true;
  state.repaint();
}

/**
 * Two fingers on a screen. A trackpad's pinch arrives as a wheel.
 * @param {State} state
 * @param {HTMLElement} element
 */
function onPinch(state, element) {
  /** @type {Map<number, number>} */
  const fingers = new Map();
  element.addEventListener("pointerdown", (event) => fingers.set(event.pointerId, event.offsetX));
  for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
    addEventListener(type, (event) => fingers.delete(event.pointerId));
  }
  element.addEventListener("pointermove", ({ pointerId, offsetX }) => {
    const before = fingers.get(pointerId);
    const other = [...fingers].find(([id]) => id !== pointerId)?.[1];
    if (before === undefined) return;
    fingers.set(pointerId, offsetX);
    if (other === undefined) return;
    const spread = (/** @type {number} */ x) => Math.max(20, Math.abs(x - other));
    state.view.zoom(spread(before) / spread(offsetX), other);
    state.repaint();
  });
}

/** @param {State} state */
export function listenToPointer(state) {
  const { overview, view } = state;
  const timeline = byId("timeline");
  /** The times between two events, in order. @returns {[number, number]} */
  const between = (/** @type {typeof view} */ axis, /** @type {MouseEvent[]} */ ...events) => {
    const times = events.map(({ x }) => axis.time(x - timeline.getBoundingClientRect().left));
    return [Math.min(...times), Math.max(...times)];
  };

  onDrag(
    timeline,
    (start, last, now) => {
      if (start.shiftKey) {
        state.measure(between(view, start, now));
      } else {
        view.pan(last.x - now.x);
        byId("scroller").scrollTop += last.y - now.y;
      }
      state.repaint();
    },
    (event) => {
      const { row, item, afterGap } = under(state, event);
      const chosen = item ?? afterGap;
      const isCopy = row && !state.rows.recorded.includes(row.section);
      if (isCopy && chosen !== undefined) return state.selectIn(chosen, row);
      if (!row?.isHeading) return state.select(chosen);
      row.section.isFolded = !row.section.isFolded;
      state.refresh();
    },
  );
  onDrag(
    byId("overview"),
    (start, _, now) => state.show(between(overview, start, now)),
    (event) => {
      const time = overview.time(event.offsetX);
      state.show([time - view.length / 2, time + view.length / 2]);
    },
  );

  onPinch(state, timeline);
  byId("steps").addEventListener("pointermove", (event) => {
    const { items } = state;
    const step = stepAt(state, event);
    showTooltip(step === undefined ? [] : [`${items.labelOf(step).name}: ${duration(items.length(step))}`], event);
  });
  byId("steps").addEventListener("pointerleave", () => (byId("tooltip").hidden = true));
  timeline.addEventListener("dblclick", () => state.zoomToSelection());
  timeline.addEventListener("pointermove", (event) => {
    pointer.x = event.offsetX >= GUTTER ? event.offsetX : undefined;
    if (event.buttons) byId("tooltip").hidden = true;
    else showTooltip(hint(state, event), event);
  });
  timeline.addEventListener("pointerleave", () => {
    pointer.x = undefined;
    byId("tooltip").hidden = true;
  });
  for (const id of ["timeline", "ruler"]) {
    byId(id).addEventListener("wheel", (event) => turnWheel(state, event), { passive: false });
  }
}
