// The panel under the timeline: the selected item, why it is there, and what it waited for.

/** @import { Stretch } from "./data.js" */
/** @import { Placed, State } from "./state.js" */
import { causeChip, paragraph } from "./answer.js";
import { LEFT_OUT } from "./data.js";
import { button, byId, fill, make } from "./dom.js";
import { flameGraph } from "./flame.js";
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
  const { chain, focus, items, stalls } = state;
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  const hang = stalls.slice(0, 1).flatMap((it) => [make("h2", "", "Who waits for whom"), chainList(state, it)]);
  if (chain.length > 0) {
    const isInHang = stalls[0]?.some(({ item }) => item === chain[0].item);
    const stretch = idleStretch(state, chain[0]);
    const flames = stretch ? flameGraph(items, stretch) : [];
    const own = isInHang ? [] : describeChain(state);
    fill(panel, describeItem(state, chain[0]), make("div", "", ...flames, ...own, ...hang));
  } else {
    const flames = focus && hang.length === 0 ? flameGraph(items, focus.stretch) : [];
    const hint = make("p", "muted", "Click any block to see why it came no sooner.");
    fill(panel, make("div", "", hint, ...flames, ...hang));
  }
  // Its buttons are new, and the keyboard must not be left nowhere.
  if (hadFocus) (panel.querySelector("button") ?? byId("scroller")).focus({ preventScroll: true });
}

/**
 * The time without work that the selection is, or that it ends.
 * @param {State} state
 * @param {Placed} link
 * @returns {Stretch | undefined}
 */
function idleStretch({ items }, { item, row }) {
  if (row.section.isPredicted) return undefined;
  if (items.labelOf(item).style === "idle") return items.gapAround(item);
  return row.gaps && items.gapCause[item] ? [row.gaps.times.start[item], items.start[item]] : undefined;
}

/**
 * The cause in the report's words: its finding's fix, or else the usual one.
 * @param {State} state
 * @param {number} cause
 */
function explain(state, cause) {
  const { causes, findings } = state.items.story;
  const { summary, fix } = causes[cause];
  const finding = findings.find((it) => it.causes[0] === cause);
  const own = finding?.paragraphs.find((text) => text.startsWith("Fix:"));
  return [make("p", "why", causeChip(state, cause), `: ${summary}.`), paragraph(own ?? `Fix: ${fix}`)];
}

/**
 * @param {State} state
 * @param {Placed} link
 */
function describeItem(state, { item, reason, row }) {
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
  const ofGap = items.gapCause[item] ? items.gapCause[item] - 1 : undefined;
  const cause = isPredicted ? undefined : (label.cause ?? ofGap ?? reason?.cause ?? undefined);
  return make(
    "div",
    "",
    make("h3", "", `${isPredicted ? "predicted: " : ""}${itemTitle(state, item)}`),
    ...(cause === undefined ? [] : explain(state, cause)),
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
  if (!first.reason) return [make("p", "muted", "No wait is known for this.")];
  const further = () => state.select(first.item, chain.length + CHAIN_STEPS);
  return [
    last.target >= 0 && button("link", further, "Follow it further"),
    make("h2", "", "What it waited for"),
    chainList(state, chain),
    last.target === LEFT_OUT &&
      make("p", "muted", "The chain goes on in a part of the trace that this page leaves out."),
  ];
}
