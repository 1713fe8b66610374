// The keyboard, the search box and the header's buttons.

/** @import { State } from "./state.js" */
import { byId } from "./dom.js";
import { grouped } from "./format.js";
import { pointer } from "./pointer.js";
import { Search } from "./search.js";

/** By position, so that the keys lie together on every keyboard layout. */
const MOVES = { KeyW: [0, -1], KeyS: [0, 1], KeyA: [-1, 0], KeyD: [1, 0] };
const PAN_PIXELS_PER_SECOND = 1100;
const ZOOM_PER_SECOND = 3.2;
/** What one short tap counts as. */
const TAP_SECONDS = 0.05;

/**
 * W, A, S and D move for as long as they are held.
 * @param {State} state
 * @returns {(code: string) => boolean} Takes a key, if it is one of them.
 */
function glide(state) {
  /** @type {Map<string, number[]>} */
  const held = new Map();
  /** @type {number | undefined} */
  let lastFrame;
  const move = (/** @type {number} */ seconds) => {
    for (const [pan, zoom] of held.values()) {
      state.view.pan(pan * PAN_PIXELS_PER_SECOND * seconds);
      state.view.zoom(Math.exp(zoom * ZOOM_PER_SECOND * seconds), pointer.x);
    }
    state.repaint();
  };
  const step = (/** @type {number} */ now) => {
    move(Math.max(0, Math.min(0.1, (now - (lastFrame ?? now)) / 1000)));
    lastFrame = held.size > 0 ? now : undefined;
    if (held.size > 0) requestAnimationFrame(step);
  };
  addEventListener("keyup", ({ code }) => held.delete(code));
  addEventListener("blur", () => held.clear());
  return (code) => {
    if (!(code in MOVES)) return false;
    if (held.has(code)) return true;
    held.set(code, MOVES[/** @type {keyof typeof MOVES} */ (code)]);
    move(TAP_SECONDS);
    if (lastFrame === undefined) {
      lastFrame = performance.now();
      requestAnimationFrame(step);
    }
    return true;
  };
}

/**
 * @param {State} state
 * @param {HTMLInputElement} box
 */
function runSearch(state, box) {
  state.search = new Search(state.items, box.value);
  const { isActive, matches } = state.search;
  const count = `${grouped(matches.length)} ${matches.length === 1 ? "match" : "matches"}`;
  byId("matches").textContent = isActive ? count : "";
  state.repaint();
}

/**
 * @param {State} state
 * @param {1 | -1} direction
 */
function goToMatch(state, direction) {
  const { items, search, selection, view } = state;
  if (search.matches.length === 0) return;
  const isOnMatch = selection !== undefined && search.isMatch(selection);
  const { item, place } = isOnMatch
    ? search.step(items.start[selection], selection, direction)
    : search.step(view.start, -1, direction);
  byId("matches").textContent = `${grouped(place)} of ${grouped(search.matches.length)}`;
  state.reveal(item);
}

/** @param {State} state */
export function listenToControls(state) {
  const box = /** @type {HTMLInputElement} */ (byId("search"));
  const help = /** @type {HTMLDialogElement} */ (byId("keys"));
  const zoom = (/** @type {number} */ factor) => {
    state.view.zoom(factor);
    state.repaint();
  };
  const clear = () => {
    box.value = "";
    if (document.activeElement === box) byId("scroller").focus();
    runSearch(state, box);
    state.focus = null;
    state.compare(null);
  };
  /** @type {Record<string, () => void>} */
  const keys = {
    0: () => state.show(state.home),
    f: () => state.zoomToSelection(),
    p: () => state.togglePrediction(),
    t: () => state.toggleTheme(),
    x: () => state.compare(state.slowest ?? null),
    "[": () => state.compareNeighbour(-1),
    "]": () => state.compareNeighbour(1),
    "+": () => zoom(0.5),
    "-": () => zoom(2),
    "/": () => (box.focus(), box.select()),
    "?": () => help.showModal(),
    arrowleft: () => state.selectNeighbour(-1),
    arrowright: () => state.selectNeighbour(1),
    arrowup: () => state.selectAcross(-1),
    arrowdown: () => state.selectAcross(1),
    escape: clear,
  };
  state.items.story.findings.slice(0, 9).forEach((_, index) => {
    keys[index + 1] = () => state.openFinding(index);
  });
  const buttons = { fit: "0", theme: "t", "zoom-in": "+", "zoom-out": "-", "show-keys": "?" };
  for (const [id, key] of Object.entries(buttons)) byId(id).addEventListener("click", keys[key]);

  const startGliding = glide(state);
  box.addEventListener("input", () => runSearch(state, box));
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
    const scroller = byId("scroller");
    if (event.key === "Enter" && [box, scroller].some((it) => it === event.target)) {
      if (state.search.matches.length === 0) return;
      // The other keys then move the view again.
      scroller.focus({ preventScroll: true });
      return goToMatch(state, event.shiftKey ? -1 : 1);
    }
    if (event.target === box && event.key !== "Escape") return;
    byId("tooltip").hidden = true;
    if (startGliding(event.code)) return;
    const action = keys[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
