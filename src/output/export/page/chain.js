// Paints the selection and the chain that it waited for.

/** @import { Placed, State } from "./state.js" */
import { GUTTER } from "./viewport.js";

/** @typedef {{x: number, y: number}} Point */

const BADGE_RADIUS = 7.5;

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 */
export function paintChains(pen, state) {
  const [stall] = state.stalls;
  if (stall) paintChain(pen, state, stall);
  paintChain(pen, state, stall ? state.chain.slice(0, 1) : state.chain);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {State} state
 * @param {Placed[]} chain
 */
function paintChain(pen, state, chain) {
  const { palette, rows, view } = state;
  const ink = palette.css("text");
  const boxes = chain.map((link) => {
    const { top, height } = rows.box(link.row, link.depth);
    const [left, right] = state.stretchOf(link).map((time) => view.clampedX(time));
    return { left, right, top, height, y: top + height / 2 };
  });
  pen.strokeStyle = pen.fillStyle = ink;
  boxes.forEach(({ left, right, top, height }, step) => {
    pen.lineWidth = step === 0 ? 2 : 1;
    pen.strokeRect(left, top, Math.max(1, right - left), height);
  });

  pen.lineWidth = 1.25;
  for (let step = 1; step < chain.length; step++) {
    const [waiter, awaited] = [boxes[step - 1], boxes[step]];
    const { reason } = chain[step - 1];
    const x = reason?.holdsEnd ? waiter.right : waiter.left;
    // A kernel can start while its launch call is still running.
    const from = { x: Math.max(awaited.left, Math.min(awaited.right, x)), y: awaited.y };
    const side = Math.sign(awaited.y - waiter.y);
    if (from.x === x) from.y -= (side * awaited.height) / 2;
    pen.setLineDash(reason?.isInferred ? [4, 3] : []);
    arrow(pen, from, { x, y: waiter.y + (side * waiter.height) / 2 });
  }
  pen.setLineDash([]);

  /** @type {Point[]} */
  const taken = [];
  pen.font = palette.font(700, 10);
  boxes.forEach(({ left, right, top }, step) => {
    const [from, to] = [Math.max(left, GUTTER), Math.min(right, GUTTER + view.width)];
    const at = { x: (from + to) / 2, y: top - 3 };
    const isCrowded = taken.some(({ x, y }) => Math.hypot(x - at.x, y - at.y) < 2 * BADGE_RADIUS);
    if (chain.length === 1 || from > to || isCrowded) return;
    taken.push(at);
    pen.fillStyle = ink;
    pen.beginPath();
    pen.arc(at.x, at.y, BADGE_RADIUS, 0, 2 * Math.PI);
    pen.fill();
    pen.fillStyle = palette.css("page");
    const number = String(step + 1);
    pen.fillText(number, at.x - pen.measureText(number).width / 2, at.y + 0.5);
  });
}

/**
 * Between rows it arrives upright; within one it runs straight.
 * @param {CanvasRenderingContext2D} pen
 * @param {Point} from
 * @param {Point} to
 */
function arrow(pen, from, to) {
  if (Math.hypot(to.x - from.x, to.y - from.y) < 7) return;
  const isLevel = from.y === to.y;
  pen.beginPath();
  pen.moveTo(from.x, from.y);
  pen.quadraticCurveTo(to.x, from.y, to.x, to.y);
  pen.stroke();
  const [alongX, alongY] = isLevel ? [1, 0] : [0, Math.sign(to.y - from.y)];
  pen.beginPath();
  pen.moveTo(to.x, to.y);
  for (const side of [-3.5, 3.5]) {
    pen.lineTo(to.x - 7 * alongX + side * alongY, to.y - 7 * alongY + side * alongX);
  }
  pen.fill();
}
