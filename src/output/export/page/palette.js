// The style sheet's colours, in the forms that a canvas needs, and which item gets which.

/** @import { Hang, Items } from "./data.js" */

/** More hues than this cannot be told apart by everybody. Other causes are grey, and named. */
export const CAUSE_COLOURS = 4;

/** @typedef {{css: string, red: number, green: number, blue: number, ink: string}} Colour */

/**
 * The name of the CSS variable.
 * @param {Items} items
 * @param {number} cause
 */
export function causeColour(items, cause) {
  const hasOwn = cause < CAUSE_COLOURS && items.story.causes[cause].isBlamed;
  return hasOwn ? `cause-${cause}` : "cause-other";
}

/**
 * Its first cause has the first colour. Without one, that colour is a finding's.
 * @param {Hang} hang
 */
export function hangColour(hang) {
  return hang.hasCause ? "cause-0" : "stuck";
}

export class Palette {
  /** @param {Items} items */
  constructor(items) {
    this.items = items;
    this.style = getComputedStyle(document.documentElement);
    this.family = getComputedStyle(document.body).fontFamily;
    /** @type {Map<string, Colour>} */
    this.known = new Map();
    const { causes, hang, labels, reasons } = items.story;
    this.causes = causes.map((_, cause) => this.get(causeColour(items, cause)));
    this.labels = labels.map(({ style, cause, isOpen, isSlow }) => {
      if (isSlow) return this.get("alarm");
      if (isOpen && hang) return this.get(hangColour(hang));
      const isColoured = cause !== undefined && (style === "idle" || causes[cause].isBlamed);
      return isColoured ? this.causes[cause] : this.get(style);
    });
    const grey = this.get("cause-other");
    /** A call that was held takes the colour of the cause, if that has one. */
    this.held = reasons.map(({ cause, holdsEnd }) =>
      holdsEnd && cause !== null && this.causes[cause] !== grey ? this.causes[cause] : undefined,
    );
    this.held.unshift(undefined);
  }

  /** @param {string} name */
  get(name) {
    let colour = this.known.get(name);
    if (!colour) {
      const css = this.style.getPropertyValue(`--${name}`).trim();
      const [red, green, blue] = [1, 3, 5].map((at) => parseInt(css.slice(at, at + 2), 16));
      const isLight = 0.299 * red + 0.587 * green + 0.114 * blue > 135;
      colour = { css, red, green, blue, ink: isLight ? "#10141a" : "#ffffff" };
      this.known.set(name, colour);
    }
    return colour;
  }

  /** @param {string} name */
  css(name) {
    return this.get(name).css;
  }

  font(weight = 400, size = 11) {
    return `${weight} ${size}px ${this.family}`;
  }

  ofItem = (/** @type {number} */ item) =>
    this.held[this.items.waits.reason[item]] ?? this.labels[this.items.label[item]];

  ofGapBefore = (/** @type {number} */ item) => this.causes[this.items.gapCause[item] - 1];
}
