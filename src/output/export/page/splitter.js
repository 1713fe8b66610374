// The bar that sets the height of the details.

import { byId } from "./dom.js";
import { onDrag } from "./pointer.js";

const LEAST_PANEL = 60;
const KEY_PIXELS = 30;

/** @param {() => void} layOut */
export function listenToSplitter(layOut) {
  const [bar, panel] = [byId("splitter"), byId("details")];
  const raise = (/** @type {number} */ pixels) => {
    const most = panel.offsetHeight + byId("scroller").offsetHeight - LEAST_PANEL;
    panel.style.height = `${Math.max(LEAST_PANEL, Math.min(most, panel.offsetHeight + pixels))}px`;
    layOut();
  };
  onDrag(bar, (_, last, now) => raise(last.y - now.y), () => bar.focus());
  bar.addEventListener("keydown", (event) => {
    const direction = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!direction) return;
    event.stopPropagation();
    raise(direction * KEY_PIXELS);
  });
}
