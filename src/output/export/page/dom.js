// Small helpers for the document. Text only ever enters it as text nodes, never as markup.

/** @typedef {Node | string | null | false | undefined} Child */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, ...children);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

/**
 * @param {string} className
 * @param {() => void} action
 * @param {Child[]} children
 */
export function button(className, action, ...children) {
  const element = make("button", className, ...children);
  element.addEventListener("click", action);
  return element;
}

/**
 * A name with its colour beside it.
 * @param {string} colour The name of a CSS variable.
 * @param {string} name
 */
export function swatch(colour, name) {
  const square = make("span", "swatch");
  square.style.background = `var(--${colour})`;
  return make("span", "cause", square, name);
}

/**
 * The canvas's context, sized to the canvas and scaled so that one unit is one CSS pixel.
 * @param {string} id
 */
export function surface(id) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId(id));
  const { clientWidth: width, clientHeight: height } = canvas;
  const [columns, lines] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== columns || canvas.height !== lines) {
    Object.assign(canvas, { width: columns, height: lines });
  }
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.textBaseline = "middle";
  return { pen, width, height };
}

/**
 * Does what typing into the search box does.
 * @param {string} text
 */
export function typeSearch(text) {
  const box = /** @type {HTMLInputElement} */ (byId("search"));
  box.value = text;
  box.dispatchEvent(new Event("input"));
}
