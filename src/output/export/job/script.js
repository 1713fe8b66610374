// Zooms the picture of a job, labels its time axis, and reads out its bars.

import { duration, instant, tickSpacing } from "../page/format.js";

const SVG = "http://www.w3.org/2000/svg";
const TICK_PIXELS = 130;
/** Browsers draw nothing wider. */
const WIDEST_PIXELS = 4e6;

/**
 * Only the ticks in sight are made, so there are some at any zoom.
 * @param {HTMLElement} track
 */
function drawTicks(track) {
  const nsPerPixel = Number(track.dataset.length) / track.scrollWidth;
  const spacing = tickSpacing(TICK_PIXELS * nsPerPixel);
  const ticks = [];
  const end = (track.scrollLeft + track.clientWidth) * nsPerPixel;
  for (let time = Math.floor((track.scrollLeft * nsPerPixel) / spacing) * spacing; time < end; time += spacing) {
    const [line, label] = [document.createElementNS(SVG, "line"), document.createElementNS(SVG, "text")];
    const x = time / nsPerPixel;
    for (const [name, value] of Object.entries({ class: "tick", x1: x, x2: x, y2: "100%" })) line.setAttribute(name, `${value}`);
    for (const [name, value] of Object.entries({ x: x + 3, y: 14 })) label.setAttribute(name, `${value}`);
    // Three digits would not tell close ticks apart.
    label.textContent = time < 100 * spacing ? duration(time) : instant(time, spacing);
    ticks.push(line, label);
  }
  track.querySelector(".ticks")?.replaceChildren(...ticks);
}

/**
 * The arrow keys go from bar to bar: along a rank's row, or to the nearest in the next.
 * @param {HTMLElement} track
 */
function listenToBars(track) {
  const readout = /** @type {HTMLOutputElement} */ (document.querySelector("output"));
  const place = (/** @type {SVGRectElement} */ bar) => Number.parseFloat(bar.getAttribute("x") ?? "");
  const bars = [...track.querySelectorAll("rect")].sort((a, b) => place(a) - place(b));
  const inRow = (/** @type {number} */ row) => bars.filter((bar) => Number(bar.dataset.row) === row);
  /** @type {SVGRectElement | undefined} */
  let chosen;
  const choose = (/** @type {SVGRectElement} */ bar) => {
    chosen?.classList.remove("chosen");
    (chosen = bar).classList.add("chosen");
    readout.value = `${document.querySelectorAll(".names div")[Number(bar.dataset.row)].textContent}: ${bar.textContent}`;
  };
  track.addEventListener("pointerover", ({ target }) => target instanceof SVGRectElement && choose(target));
  track.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    const row = inRow(Number(chosen?.dataset.row ?? 0) + (chosen ? move[1] : 0));
    const here = chosen ? place(chosen) : (100 * track.scrollLeft) / track.scrollWidth;
    const nearest = row.toSorted((a, b) => Math.abs(place(a) - here) - Math.abs(place(b) - here))[0];
    const next = chosen && move[0] ? row[row.indexOf(chosen) + move[0]] : nearest;
    if (!next) return;
    choose(next);
    next.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}

/** @param {HTMLElement} track */
function listenToZoom(track) {
  const picture = /** @type {SVGElement} */ (track.firstElementChild);
  for (const button of document.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      const middle = (track.scrollLeft + track.clientWidth / 2) / track.scrollWidth;
      const width = Math.max(track.clientWidth, track.scrollWidth * Number(button.value));
      picture.style.width = `${Math.min(WIDEST_PIXELS, width)}px`;
      track.querySelector(".ticks")?.replaceChildren();
      track.scrollLeft = middle * track.scrollWidth - track.clientWidth / 2;
      drawTicks(track);
    });
  }
  track.addEventListener("scroll", () => drawTicks(track));
  addEventListener("resize", () => drawTicks(track));
}

if (matchMedia("(prefers-color-scheme: dark)").matches) document.documentElement.dataset.theme = "dark";
const track = document.querySelector(".track");
if (track instanceof HTMLElement) {
  if (track.dataset.end) track.scrollLeft = track.scrollWidth;
  track.querySelector("rect.differs")?.scrollIntoView({ block: "nearest", inline: "center" });
  listenToZoom(track);
  listenToBars(track);
  drawTicks(track);
}
