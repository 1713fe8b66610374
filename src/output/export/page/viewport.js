// The stretch of time on screen.

import { tickSpacing } from "./format.js";

/** @import { Stretch } from "./data.js" */

/** The width of the rows' names, left of the time axis. */
export let GUTTER = 168;
const SHORTEST_NS = 50;

/** @param {number} width What the longest name needs. */
export function widenGutter(width) {
  GUTTER = Math.max(GUTTER, Math.ceil(width));
}

/**
 * @param {Stretch} stretch
 * @param {number} share Of its length, added on either side.
 * @returns {Stretch}
 */
export function padded([start, end], share) {
  const margin = Math.max(end - start, SHORTEST_NS) * share;
  return [start - margin, end + margin];
}

export class Viewport {
  /**
   * @param {Stretch} limits
   * @param {Stretch} shown
   */
  constructor(limits, shown) {
    this.limits = limits;
    this.start = shown[0];
    this.end = shown[1];
    /** Of the time axis, in pixels. */
    this.width = 1;
  }

  /**
   * The view in which what is drawn this much later lies where it should.
   * @param {number} shift
   */
  earlier(shift) {
    const view = new Viewport(this.limits, [this.start - shift, this.end - shift]);
    view.width = this.width;
    return shift ? view : this;
  }

  get length() {
    return this.end - this.start;
  }

  get nsPerPixel() {
    return this.length / this.width;
  }

  /** Panning moves by whole pixels, so that dense rows do not shimmer. */
  get origin() {
    return Math.round(this.start / this.nsPerPixel) * this.nsPerPixel;
  }

  /** @param {number} time */
  x(time) {
    return GUTTER + (time - this.origin) / this.nsPerPixel;
  }

  /** Like `x`, but never so far off screen that the canvas loses precision. */
  clampedX(/** @type {number} */ time) {
    return Math.max(GUTTER - 8, Math.min(GUTTER + this.width + 8, this.x(time)));
  }

  /** @param {number} x */
  time(x) {
    return this.origin + (x - GUTTER) * this.nsPerPixel;
  }

  /** @param {number} length */
  allowed(length) {
    return Math.min(this.limits[1] - this.limits[0], Math.max(SHORTEST_NS, length));
  }

  /** @param {Stretch} stretch */
  show([start, end]) {
    const length = this.allowed(end - start);
    const centred = (start + end - length) / 2;
    this.start = Math.max(this.limits[0], Math.min(this.limits[1] - length, centred));
    this.end = this.start + length;
  }

  /** @param {number} pixels */
  pan(pixels) {
    const shift = pixels * this.nsPerPixel;
    this.show([this.start + shift, this.end + shift]);
  }

  /**
   * @param {number} factor Above 1 shows more time.
   * @param {number} x The place that stays put.
   */
  zoom(factor, x = GUTTER + this.width / 2) {
    const share = Math.max(0, Math.min(1, (x - GUTTER) / this.width));
    const length = this.allowed(this.length * factor);
    const start = this.start + share * (this.length - length);
    this.show([start, start + length]);
  }

  /** Round times about 120 pixels apart. */
  ticks() {
    const step = tickSpacing(120 * this.nsPerPixel);
    const first = Math.ceil(this.start / step);
    const count = Math.max(0, Math.floor(this.end / step) - first + 1);
    return { step, times: Array.from({ length: count }, (_, at) => (first + at) * step) };
  }
}
