// The panel under the timeline: the selected item, why it is there, and what it waited for.

/** @import { Stretch } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Placed, State } from "./state.js" */
import { causeChip, paragraph } from "./answer.js";
import { LEFT_OUT } from "./data.js";
import { button, byId, fill, make } from "./dom.js";
import { flameGraph } from "./flame.js";
import { duration, grouped, instant, percent } from "./format.js";
import { CHAIN_STEPS } from "./state.js";
import { explain, explanationFor, heldBy } from "./why.js";

/**
 * @param {State} state
 * @param {number} item
 */
export function itemTitle({ items }, item) {
  const { isSlow, name, style } = items.labelOf(item);
  if (!items.merged[item]) return style === "idle" ? `idle: ${name}` : isSlow ? `${name}, a slow one` : name;
  const covered = 1 - items.hollow[item] / (items.end[item] - items.start[item] || 1);
  return `Summary of ${grouped(items.merged[item])}, mostly ${name}, covering ${percent(covered)}`;
}

/** @param {State} state */
export function updateDetails(state) {
  const { chain, focus, items, stalls } = state;
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  const hang = stalls.slice(0, 1).flatMap((it) => [make("h2", "", "Who waits for whom"), chainList(state, it)]);
  const column = (/** @type {Child[]} */ ...content) => content.some(Boolean) && make("div", "", ...content);
  if (chain.length > 0) {
    const isInHang = stalls[0]?.some(({ item }) => item === chain[0].item);
    const stretch = hostStretch(state, chain[0]);
    const flames = stretch ? flameGraph(items, stretch) : [];
    const own = isInHang ? [] : describeChain(state);
    fill(panel, describeItem(state, chain[0]), make("div", "beside", column(...own, ...hang), column(...flames)));
  } else {
    const flames = focus && hang.length === 0 ? flameGraph(items, focus.stretch) : [];
    const { explanations, findings } = items.story;
    const worst = state.isAtWorst && state.finding !== null && explanations[findings[state.finding].explanation - 1];
    const lead = worst ? explain(state, worst) : [make("p", "muted", "Click any block to see why it came no sooner.")];
    fill(panel, make("div", "", ...lead, ...flames, ...hang));
  }
  // Its buttons are new, and the keyboard must not be left nowhere.
  if (hadFocus) (panel.querySelector("button") ?? byId("scroller")).focus({ preventScroll: true });
}

/**
 * The time of which the host's work is shown: a step, a finding's worst instance, or the time without
 * work that the selection is or ends.
 * @param {State} state
 * @param {Placed} link
 * @returns {Stretch | undefined}
 */
function hostStretch({ focus, isAtWorst, items }, { item, row }) {
  if (row.section.isPredicted) return undefined;
  if (isAtWorst) return focus?.stretch;
  if (row.track?.kind === "steps") return [items.start[item], items.end[item]];
  if (items.labelOf(item).style === "idle") return items.gapAround(item);
  return row.gaps && items.gapCause[item] ? [row.gaps.times.start[item], items.start[item]] : undefined;
}

/**
 * @param {State} state
 * @param {Placed} link
 */
function describeItem(state, { item, row }) {
  const { items } = state;
  const { isPredicted, times } = row.section;
  const label = items.labelOf(item);
  const length = duration(times.end[item] - times.start[item]);
  const fate = label.style === "kernel" ? "it never ended" : "it never returned";
  const facts = [
    ["on", items.trackOf(item).name],
    ["start", instant(times.start[item])],
    ...(isPredicted ? [["recorded at", instant(items.start[item])]] : []),
    ["duration", label.isOpen ? `${length}, and ${fate}` : length],
    ...(items.merged[item] ? [] : (label.facts ?? [])),
    ...(items.number[item] ? [["operation", String(items.number[item])]] : []),
  ];
  const lines = facts.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]);
  const full = !items.merged[item] && label.full;
  const frames = items.placeOf(item)?.frames ?? [];
  const explanation = isPredicted ? undefined : explanationFor(state, item);
  const { crash } = items.story;
  const site = items.placeOf(item)?.site;
  // The host's work has a line of its own, before the call that came late.
  const isElsewhere = state.isAtWorst && site && explanation?.site && !explanation.reason && site !== explanation.site;
  return make(
    "div",
    "",
    make("h3", "", `${isPredicted ? "predicted: " : ""}${itemTitle(state, item)}`),
    ...(crash?.item === item ? [make("p", "why", "This call returned the error."), paragraph(`Next: ${crash.error.next}`)] : []),
    ...(explanation && crash?.item !== item ? explain(state, explanation) : []),
    isElsewhere && make("p", "muted", `That line loses most in all. This instance is at ${site}.`),
    make("dl", "facts", ...lines),
    frames.length > 0 && make("h2", "", "Called from"),
    ...frames.map((frame) => make("code", "", frame)),
    full && make("h2", "", "Full name"),
    full && make("code", "", full),
  );
}

/**
 * How long an item waited for the next of its chain, or how long after that one it came.
 * @param {State} state
 * @param {Placed} link
 */
function waitLength({ items }, { item, reason, target }) {
  if (target < 0 || items.labelOf(item).style === "idle") return "";
  const held = Math.min(items.end[target], items.end[item]) - items.start[item];
  if (reason?.holdsEnd && held > 0) return `, ${duration(held)} long`;
  const later = items.start[item] - items.end[target];
  return later >= 0 ? `, ${duration(later)} later` : `, ${duration(items.start[item] - items.start[target])} into it`;
}

/**
 * @param {State} state
 * @param {Placed[]} chain
 */
function chainList(state, chain) {
  const { items } = state;
  const lines = chain.map((link, step) => {
    const { item, name = itemTitle(state, item), reason, row } = link;
    const next = step + 1 < chain.length ? make("span", "badge next", String(step + 2)) : "…";
    const inferred = reason?.isInferred && " (inferred)";
    return make(
      "li",
      "",
      make("span", "badge", String(step + 1)),
      button("name", () => state.reveal(item), name),
      make("span", "muted", `${row.name}, ${duration(items.length(item))}${items.labelOf(item).isOpen ? " so far" : ""}`),
      make("code", "", items.placeOf(item)?.site),
      make(
        "span",
        "relation",
        reason && make("span", "", `${reason.text} `, next, waitLength(state, link), inferred),
        reason && reason.cause !== null && causeChip(state, reason.cause),
      ),
    );
  });
  return make("ol", "chain", ...lines);
}

/** @param {State} state */
function describeChain(state) {
  const { chain, rows } = state;
  const [first, last] = [chain[0], chain[chain.length - 1]];
  if (!rows.recorded.includes(first.row.section)) {
    return [make("p", "", button("link", () => state.reveal(first.item), "Go to where it was recorded"))];
  }
  if (state.items.labelOf(first.item).style === "step" && !state.items.merged[first.item]) return heldBy(state, first.item);
  if (!first.reason) return [make("p", "muted", "No wait is known for this.")];
  const further = () => {
    state.follow(chain.length + CHAIN_STEPS);
    document.querySelectorAll("#details .chain li")[chain.length]?.scrollIntoView({ block: "start" });
  };
  return [
    make("h2", "", "What it waited for"),
    chainList(state, chain),
    last.target >= 0 && button("link", further, "Follow it further"),
    last.target === LEFT_OUT &&
      make("p", "muted", "The chain goes on in a part of the trace that this page leaves out."),
  ];
}
