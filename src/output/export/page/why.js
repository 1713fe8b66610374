// Why a block lost time, as the analysis has it. Nothing is worked out here.

/** @import { Explanation } from "./data.js" */
/** @import { State } from "./state.js" */
import { causeChip, paragraph } from "./answer.js";
import { button, make } from "./dom.js";
import { duration, percent } from "./format.js";

/**
 * @param {State} state
 * @param {Explanation} explanation
 */
function blamed(state, { cause, reason, site }) {
  return [causeChip(state, cause), reason && `: ${reason}`, site && " at ", site && make("code", "site", site)];
}

/**
 * @param {State} state
 * @param {Explanation} explanation
 */
export function explain(state, explanation) {
  const { cause, summary, source, finding, fix, hint } = explanation;
  const { causes, crash, hang } = state.items.story;
  const advice = [];
  if (finding !== null) {
    const open = button("to-finding", () => state.openFinding(finding), `Finding ${finding + 1}`);
    advice.push(paragraph(`Fix: ${fix}`), make("p", "", open));
  } else if (!hint && !hang && !crash && causes[cause].hasFix) {
    advice.push(make("p", "muted", `This belongs to no finding. \`cuwhy explain ${causes[cause].name}\` has the usual fix.`));
  }
  return [
    hint && make("p", "", hint),
    make("p", "why", hint && "The gap before it: ", ...blamed(state, explanation)),
    make("p", "", `${summary[0].toUpperCase()}${summary.slice(1)}.`),
    source && paragraph(source),
    ...advice,
  ];
}

/**
 * What the critical path of a step or a request lost its time to.
 * @param {State} state
 * @param {number} item
 */
export function heldBy(state, item) {
  const { items } = state;
  const lost = items.story.heldBy[item];
  if (!lost) return [make("p", "muted", "Only the slowest thousand are broken down.")];
  const row = (/** @type {number} */ ns, /** @type {HTMLElement} */ what) =>
    make("li", "", what, make("span", "", duration(ns)), make("span", "muted", percent(ns / (items.length(item) || 1))));
  const rows = lost.map(([number, ns]) => row(ns, make("span", "", ...blamed(state, items.story.explanations[number - 1]))));
  const rest = lost.reduce((left, [, ns]) => left - ns, items.length(item));
  return [
    make("h2", "", "What held it"),
    make("ul", "shares held", ...rows, rest > 0 && row(rest, make("span", "muted", "GPU work, and all else"))),
  ];
}

/**
 * A step or a request is explained by what took a quarter of it or more.
 * @param {State} state
 * @param {number} item
 * @returns {Explanation | undefined}
 */
export function explanationFor({ items, finding, isAtWorst }, item) {
  const { explanations, findings, heldBy } = items.story;
  // Two findings may have the same worst instance.
  if (isAtWorst && finding !== null && findings[finding].item === item) return explanations[findings[finding].explanation - 1];
  const [number, ns] = heldBy[item]?.[0] ?? [0, 0];
  return 4 * ns >= items.length(item) && number ? explanations[number - 1] : items.explanationOf(item);
}
