// The panel under the timeline: the selected item, and the chain that it waited for.

/** @import { State } from "./state.js" */
import { causeChip } from "./answer.js";
import { LEFT_OUT } from "./data.js";
import { button, byId, fill, make } from "./dom.js";
import { duration, grouped, instant, percent } from "./format.js";
import { CHAIN_STEPS } from "./state.js";

/**
 * @param {State} state
 * @param {number} item
 */
export function itemTitle({ items }, item) {
  const { name, style } = items.labelOf(item);
  if (!items.merged[item]) return style === "idle" ? `idle: ${name}` : name;
  const covered = 1 - items.hollow[item] / (items.end[item] - items.start[item] || 1);
  return `Summary of ${grouped(items.merged[item])}, mostly ${name}, covering ${percent(covered)}`;
}

/** @param {State} state */
export function updateDetails(state) {
  const { selection } = state;
  const panel = byId("details");
  panel.hidden = selection === undefined;
  if (selection !== undefined) fill(panel, describeItem(state, selection), describeChain(state));
}

/**
 * @param {State} state
 * @param {number} item
 */
function describeItem(state, item) {
  const { items } = state;
  const label = items.labelOf(item);
  const length = duration(items.end[item] - items.start[item]);
  const facts = [
    ["on", items.trackOf(item).name],
    ["start", instant(items.start[item])],
    ["duration", label.isOpen ? `${length}, and it never returned` : length],
    ...(items.merged[item] ? [] : (label.facts ?? [])),
    ...(items.number[item] ? [["operation", String(items.number[item])]] : []),
  ];
  const lines = facts.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]);
  const full = !items.merged[item] && label.full;
  const frames = items.placeOf(item)?.frames ?? [];
  return make(
    "div",
    "",
    make("h3", "", itemTitle(state, item)),
    label.cause !== undefined && make("p", "", items.story.causes[label.cause].summary),
    make("dl", "facts", ...lines),
    frames.length > 0 && make("h2", "", "Called from"),
    ...frames.map((frame) => make("code", "", frame)),
    full && make("h2", "", "Full name"),
    full && make("code", "", full),
  );
}

/** @param {State} state */
function describeChain(state) {
  const { chain, items } = state;
  const [first, last] = [chain[0], chain[chain.length - 1]];
  if (!first.reason) return make("div", "muted", "No wait is known for this.");
  const lines = chain.map(({ item, name = items.labelOf(item).name, reason, row }, step) => {
    const next = step + 1 < chain.length ? make("span", "badge next", String(step + 2)) : "…";
    return make(
      "li",
      "",
      make("span", "badge", String(step + 1)),
      Object.assign(
        button("name", () => state.reveal(item), name),
        { title: name },
      ),
      make("span", "muted", row.name),
      make("span", "time", duration(items.end[item] - items.start[item])),
      make("code", "", items.placeOf(item)?.site),
      make(
        "span",
        "relation",
        reason && make("span", "", `${reason.text} `, next, reason.isInferred && " (inferred)"),
        reason && reason.cause !== null && causeChip(state, reason.cause),
      ),
    );
  });
  return make(
    "div",
    "",
    last.target >= 0 &&
      button(
        "link",
        () => state.select(first.item, chain.length + CHAIN_STEPS),
        "Follow it further",
      ),
    make("h2", "", "What it waited for"),
    make("ol", "chain", ...lines),
    last.target === LEFT_OUT &&
      make("p", "muted", "The chain goes on in a part of the trace that this page leaves out."),
  );
}
