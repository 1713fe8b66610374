// Keeps the view in the address, so that a reload or a colleague sees the same.

/** @import { State } from "./state.js" */
import { byId, typeSearch } from "./dom.js";
import { WORST } from "./state.js";

/** Browsers limit how often the address may change. */
const SETTLING_MS = 150;
/** @type {number | undefined} */
let pendingAddress;

/** @param {State} state */
export function writeAddress(state) {
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(() => {
    const { chain, finding, focus, isAtWorst, prediction, rows, step, view } = state;
    const section = chain[0]?.row.section;
    const fields = {
      from: Math.round(view.start),
      to: Math.round(view.end),
      item: chain[0]?.item ?? null,
      in: rows.predicted.includes(section) ? "predicted" : rows.typical.includes(section) ? "typical" : null,
      worst: focus?.name === WORST ? 1 : null,
      left: focus?.name === WORST && !isAtWorst ? 1 : null,
      measure: focus?.name === "" ? focus.stretch.map(Math.round).join("_") : null,
      finding: finding === null ? null : finding + 1,
      fixed: prediction === null ? null : 1,
      step: step === null ? null : state.steps.indexOf(step) + 1,
      top: Math.round(byId("scroller").scrollTop) || null,
      search: /** @type {HTMLInputElement} */ (byId("search")).value || null,
    };
    const given = Object.entries(fields).flatMap(([key, it]) => (it === null ? [] : [[key, `${it}`]]));
    history.replaceState(null, "", `#${new URLSearchParams(given)}`);
  }, SETTLING_MS);
}

/**
 * What does not fit this page is passed over.
 * @param {State} state
 */
export async function readAddress(state) {
  const fields = new URLSearchParams(location.hash.slice(1));
  const number = (/** @type {string} */ key) => Number.parseInt(fields.get(key) ?? "");
  const [from, to, item, finding] = ["from", "to", "item", "finding"].map(number);
  if (!(from < to)) return;
  if (state.items.story.findings[finding - 1]) state.finding = finding - 1;
  if (fields.has("fixed") !== (state.prediction !== null)) await state.togglePrediction();
  state.compare(state.steps[number("step") - 1] ?? null);
  if (fields.has("worst") && state.finding !== null) state.openFinding(state.finding);
  const [start, end] = (fields.get("measure") ?? "").split("_").map(Number);
  if (start < end) state.measure([start, end]);
  const copies = { predicted: state.rows.predicted, typical: state.rows.typical }[fields.get("in") ?? ""];
  const row = [copies].flat().flatMap((it) => it?.rows ?? []).find(({ track }) => track && track.from <= item && item < track.to);
  if (row) state.selectIn(item, row);
  else if (!state.isAtWorst || fields.has("left")) state.select(item >= 0 && item < state.items.count ? item : undefined);
  state.show([from, to]);
  byId("scroller").scrollTop = number("top") || 0;
  typeSearch(fields.get("search") ?? "");
}
