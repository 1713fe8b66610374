// Paints one lane or strip. Both the timeline and the overview use it.

/** @import { Concurrency, Lane } from "./lanes.js" */
/** @import { Colour } from "./palette.js" */
/** @import { Viewport } from "./viewport.js" */
import { firstAbove } from "./lanes.js";
import { GUTTER } from "./viewport.js";

/** @typedef {{top: number, height: number}} Box */

/** Narrower items are not drawn one by one: they tint their pixel by how much of it they cover. */
const THIN_PIXELS = 2;
const FAINTEST = 0.22;
const NAMED_PIXELS = 26;

/** One pixel high; stretched over the lane. */
const scratch = /** @type {CanvasRenderingContext2D} */ (
  document.createElement("canvas").getContext("2d")
);

/**
 * As much of the text as fits, judged by its mean letter.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} room
 */
export function fitted(pen, text, room) {
  const head = text.slice(0, Math.ceil(room / 3));
  const { width } = pen.measureText(head);
  if (width <= room && head === text) return text;
  const letters = Math.floor((head.length * room) / width) - 2;
  return letters >= 2 ? `${head.slice(0, letters)}…` : "";
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} left
 * @param {number} right
 * @param {Box} box
 * @param {string} colour
 */
export function hatch(pen, left, right, { top, height }, colour) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, right - left, height);
  pen.clip();
  pen.beginPath();
  for (let x = left - height; x < right; x += 9) {
    pen.moveTo(x, top + height);
    pen.lineTo(x + height, top);
  }
  pen.strokeStyle = colour;
  pen.lineWidth = 1.5;
  pen.stroke();
  pen.restore();
}

export class Brush {
  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Viewport} view
   */
  constructor(pen, view) {
    this.pen = pen;
    this.view = view;
    this.pixels = new ImageData(Math.max(1, Math.ceil(view.width)), 1);
    if (scratch.canvas.width !== this.pixels.width) {
      Object.assign(scratch.canvas, { width: this.pixels.width, height: 1 });
    }
    pen.imageSmoothingEnabled = false;
  }

  /**
   * @param {Lane} lane
   * @param {Box} box
   * @param {(item: number) => Colour} colourOf
   * @param {(item: number) => string} [nameOf]
   */
  lane(lane, box, colourOf, nameOf) {
    const { origin, nsPerPixel, end: last } = this.view;
    const { start, end, covered, members } = lane;
    const isThin = (/** @type {number} */ at) => end[at] - start[at] < THIN_PIXELS * nsPerPixel;
    const stop = firstAbove(start, last);
    const wide = [];
    let hasThin = false;
    for (let at = firstAbove(end, origin); at < stop;) {
      if (!isThin(at)) {
        wide.push(at++);
        continue;
      }
      const pixel = Math.max(0, Math.floor((start[at] - origin) / nsPerPixel));
      let next = firstAbove(start, origin + (pixel + 1) * nsPerPixel, at + 1, stop);
      if (!isThin(next - 1)) next--;
      const time = covered[next] - covered[at];
      // The item at the middle of the covered time is most often of the kind that covers most.
      const typical = firstAbove(covered, covered[at] + time / 2, at + 1, next) - 1;
      if (!hasThin) this.pixels.data.fill(0);
      hasThin = true;
      for (let x = pixel, share = time / nsPerPixel; x === pixel || share > 0; x++, share--) {
        this.tint(x, colourOf(members[typical]), share);
      }
      at = next;
    }
    if (hasThin) {
      scratch.putImageData(this.pixels, 0, 0);
      this.pen.drawImage(scratch.canvas, GUTTER, box.top, this.pixels.width, box.height);
    }
    for (const at of wide) this.block(lane, at, box, colourOf(members[at]), nameOf);
  }

  /**
   * @param {number} x
   * @param {Colour} colour
   * @param {number} share
   */
  tint(x, { red, green, blue }, share) {
    const { data } = this.pixels;
    const [at, alpha] = [4 * x, 255 * (1 - FAINTEST) * share];
    if (alpha >= data[at + 3] - 255 * FAINTEST) {
      data[at] = red;
      data[at + 1] = green;
      data[at + 2] = blue;
    }
    data[at + 3] = Math.max(data[at + 3], 255 * FAINTEST) + alpha;
  }

  /**
   * @param {Lane} lane
   * @param {number} at
   * @param {Box} box
   * @param {Colour} colour
   * @param {(item: number) => string} [nameOf]
   */
  block(lane, at, box, colour, nameOf) {
    const { pen, view } = this;
    const [left, right] = [view.clampedX(lane.start[at]), view.clampedX(lane.end[at])];
    const share = (lane.covered[at + 1] - lane.covered[at]) / (lane.end[at] - lane.start[at]);
    const alpha = pen.globalAlpha;
    pen.globalAlpha = alpha * (FAINTEST + (1 - FAINTEST) * share);
    pen.fillStyle = colour.css;
    // The hairline keeps back-to-back items apart.
    pen.fillRect(left, box.top, right - left - (right - left > 5 ? 0.75 : 0), box.height);
    pen.globalAlpha = alpha;
    const textLeft = Math.max(left, GUTTER) + 4;
    if (nameOf && right - textLeft >= NAMED_PIXELS) {
      pen.fillStyle = colour.ink;
      const text = fitted(pen, nameOf(lane.members[at]), right - textLeft - 3);
      pen.fillText(text, textLeft, box.top + box.height / 2 + 0.5);
    }
  }

  /**
   * The mean number of running operations in each pixel.
   * @param {Concurrency[]} gpus
   * @param {number} peak The number that fills the box.
   * @param {Box} box
   * @param {string} colour
   */
  strip(gpus, peak, { top, height }, colour) {
    const { origin, nsPerPixel, width } = this.view;
    const before = (/** @type {number} */ x) =>
      gpus.reduce((sum, gpu) => sum + gpu.before(origin + x * nsPerPixel), 0);
    this.pen.fillStyle = colour;
    for (let x = 0, area = before(0); x < width; x++) {
      const next = before(x + 1);
      const bar = (height * Math.min(peak, (next - area) / nsPerPixel)) / Math.max(1, peak);
      if (bar > 0.05) this.pen.fillRect(GUTTER + x, top + height - bar, 1, bar);
      area = next;
    }
  }
}
