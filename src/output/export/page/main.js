// Starts the page, and keeps the screen in step with the state.

import { readAddress, writeAddress } from "./address.js";
import { buildAnswer, updateAnswer } from "./answer.js";
import { paintOverview, paintRuler } from "./axis.js";
import { listenToControls } from "./controls.js";
import { load } from "./data.js";
import { updateDetails } from "./details.js";
import { byId } from "./dom.js";
import { duration, instant } from "./format.js";
import { listenToPointer } from "./pointer.js";
import { listenToSplitter } from "./splitter.js";
import { State } from "./state.js";
import { listenToSteps, paintSteps } from "./steps.js";
import { namesWidth, paintTimeline } from "./timeline.js";
import { GUTTER, widenGutter } from "./viewport.js";

async function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = systemTheme();
  const scroller = byId("scroller");
  const state = new State(await load(), repaint, refresh);
  let isPaintDue = false;

  function paint() {
    isPaintDue = false;
    const { view } = state;
    paintSteps(state);
    paintOverview(state);
    paintRuler(state);
    paintTimeline(state);
    const from = instant(view.start, Math.min(1000, view.length / 100));
    byId("window").textContent = `${duration(view.length)} from ${from}`;
    writeAddress(state);
  }

  function repaint() {
    if (!isPaintDue) requestAnimationFrame(paint);
    isPaintDue = true;
  }

  function layOut() {
    state.rows.layOut(scroller.clientHeight);
    byId("rows").style.height = `${state.rows.height}px`;
    byId("timeline").style.height = `${scroller.clientHeight}px`;
    state.view.width = state.overview.width = Math.max(1, scroller.clientWidth - GUTTER);
    repaint();
  }

  function refresh() {
    updateAnswer(state);
    updateDetails(state);
    layOut();
  }

  buildAnswer(state);
  widenGutter(Math.min(namesWidth(state), 0.35 * scroller.clientWidth));
  listenToSteps(state);
  listenToPointer(state);
  listenToSplitter(layOut);
  listenToControls(state);
  layOut();
  state.begin();
  await readAddress(state);
  addEventListener("hashchange", () => readAddress(state));
  scroller.addEventListener("scroll", repaint);
  addEventListener("resize", layOut);
  prefersDark.addEventListener("change", () => state.setTheme(systemTheme()));
}

start().catch((error) => {
  byId("answer").textContent =
    `This page could not be shown: ${error}. It may have been cut short.`;
  throw error;
});
