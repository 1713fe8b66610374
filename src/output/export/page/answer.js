// The side panel: the verdict, a hang, the findings and the idle time; and the legend.

/** @import { Finding, Hang, Paragraph, Step } from "./data.js" */
/** @import { State } from "./state.js" */
import { button, byId, fill, make, swatch, typeSearch } from "./dom.js";
import { duration, percent } from "./format.js";
import { CAUSE_COLOURS, causeColour } from "./palette.js";

/** A drawn gain that is off the printed one by more than this share needs a word. */
const DRAWN_DIFFERS = 0.1;
const MOST_SUSPECTS = 6;

/**
 * A cause's name and colour, with its meaning as a hint.
 * @param {State} state
 * @param {number} cause
 */
export function causeChip({ items }, cause) {
  const { name, summary } = items.story.causes[cause];
  return Object.assign(swatch(causeColour(items, cause), name), { title: summary });
}

/** @param {State} state */
export function buildAnswer(state) {
  const { story } = state.items;
  document.title = `${story.title} · cuwhy`;
  byId("title").textContent = story.title;
  fill(
    byId("answer"),
    make(
      "h1",
      "",
      story.hang
        ? `No progress for ${duration(story.hang.stall[1] - story.hang.stall[0])}`
        : (story.crash?.error.summary ?? story.verdict),
    ),
    story.hang ? make("p", "", story.hang.headline) : make("p", "muted", story.headline),
    ...(story.hang ? hangSection(state, story.hang) : []),
    ...crashSection(state),
    story.plan && make("p", "plan", ...paragraph(story.plan).childNodes),
    story.notices.length > 0 &&
      make(
        "details",
        "notices",
        make("summary", "", `${story.notices.length} ${story.notices.length === 1 ? "note" : "notes"} on the data`),
        ...story.notices.map((notice) => make("p", "notice", notice)),
      ),
    ...(story.hintsLead ? hintSection(state) : []),
    story.findings.length > 0 && make("h2", "", "Findings, by what a fix would gain"),
    make("ol", "", ...story.findings.map((finding, index) => findingCard(state, finding, index))),
    ...(story.hintsLead ? [] : hintSection(state)),
    ...gpuTimeSection(state),
    ...idleSection(state),
    make("p", "muted made-by", story.madeBy),
  );

  const styles = new Set(story.labels.map(({ style }) => style));
  const kinds = /** @type {const} */ (["kernel", "copy", "memset", "call", "wait"]);
  const coloured = story.causes.slice(0, CAUSE_COLOURS).filter(({ isBlamed }) => isBlamed);
  fill(
    byId("legend"),
    ...kinds.filter((kind) => styles.has(kind)).map((kind) => swatch(kind, kind)),
    ...coloured.map((_, cause) => causeChip(state, cause)),
    swatch("cause-other", "other causes"),
  );
}

/** @param {State} state */
export function updateAnswer({ finding, prediction }) {
  document.querySelectorAll(".card").forEach((card, index) => {
    card.classList.toggle("open", index === finding);
    card.querySelector("button")?.setAttribute("aria-expanded", String(index === finding));
    const toggle = card.querySelector("input");
    if (toggle) toggle.checked = index === prediction;
  });
}

/**
 * @param {State} state
 * @param {Finding} finding
 * @param {number} index
 */
function findingCard(state, finding, index) {
  const { gain, lostNs, causes, reasons } = finding;
  const [gainNs, whole, unit] = gain ? [gain.ns, gain.ofNs, gain.unit] : [null, 1, ""];
  const share = (gainNs ?? 0) / Math.max(1, whole);
  const bar = make("span", "");
  bar.style.width = `${100 * share}%`;
  bar.style.background = `var(--${causeColour(state.items, causes[0])})`;
  const figure =
    gainNs === null
      ? make("span", "muted", `${duration(lostNs)} lost`)
      : make("span", "gain", duration(gainNs), make("span", "muted", ` · ${percent(share)}${unit}`));
  const head = button(
    "",
    () => state.openFinding(index),
    make(
      "span",
      "causes",
      make("span", "muted", String(index + 1)),
      make("span", "chips", ...causes.map((cause, part) => make("span", "", causeChip(state, cause), reasons[part] && `: ${reasons[part]}`))),
    ),
    figure,
    ...finding.where.map((place) => make("code", "where muted", place.replace("× ", "×\u00a0"))),
    gainNs !== null && make("span", "bar", bar),
  );
  head.title = "Go to the worst instance";

  const toggle = Object.assign(make("input", ""), { type: "checkbox", role: "switch" });
  toggle.addEventListener("change", () => state.togglePrediction());
  const body = make(
    "div",
    "body",
    ...finding.paragraphs.map(paragraph),
    finding.hasPrediction && make("label", "switch", toggle, "Show the timeline after the fix"),
    finding.hasPrediction && gain && Math.abs(gain.drawnNs - gain.ns) > DRAWN_DIFFERS * gain.ns &&
      make("p", "muted", `The gain above is without the tracer's cost. The timeline keeps that, and gains ${duration(gain.drawnNs)}${unit}.`),
  );
  const card = make("li", "card", head, body);
  card.addEventListener("click", ({ target }) => {
    const isControl = target instanceof Element && target.closest("button, label");
    if (!isControl && !getSelection()?.toString()) state.openFinding(index);
  });
  return card;
}

/** Sets a lead-in such as "Fix:" in bold, a source line as code, and numbers on one line with their units. */
export function paragraph(/** @type {Paragraph} */ text) {
  if (typeof text !== "string") {
    const [before, marked, after] = text.parts;
    return make("code", "source", `${text.number} | ${before}`, marked && make("mark", "", marked), after + text.doubt);
  }
  const lead = /^[A-Z][a-z]+:/.exec(text)?.[0] ?? "";
  const rest = text
    .slice(lead.length)
    .replace(/(\d) (?=(ns|µs|ms|s|B|KiB|MiB|GiB|GB\/s)\b)/g, "$1\u00a0");
  return make("p", "", lead && make("b", "", lead), rest);
}

/**
 * @param {State} state
 * @param {Hang} hang
 */
function hangSection(state, hang) {
  const entry = (/** @type {Step} */ step, /** @type {string} */ lead = "") => {
    const { relation, what, isInferred, site, item } = step;
    const text = `${relation} ${what}${isInferred ? " (inferred)" : ""}`;
    const content = [lead && make("b", "", lead), text, site && make("code", "muted", site)];
    const box =
      item === null ? make("p", "", ...content) : button("", () => state.reveal(item), ...content);
    return make("li", "", box);
  };
  const numbered = (/** @type {Step[]} */ chain) =>
    chain.map((step, at) => entry(step, `${at + 1}. `));
  return [
    ...hang.advice.map((advice) => make("div", "advice", paragraph(advice))),
    hang.chains.length > 0 && make("h2", "", "Who waits for whom"),
    ...hang.chains.map((chain) => make("ol", "steps wait-chain", ...numbered(chain))),
    hang.openCalls.length > 0 && make("h2", "", "Open calls"),
    make("ul", "steps open-calls", ...hang.openCalls.map((call) => entry(call))),
    hang.stacks.length > 0 && make("h2", "", "Where the threads stand"),
    ...hang.stacks.map(({ title, frames }) =>
      make("div", "steps stack", make("p", "", make("b", "", title), ...frames.map((frame) => make("code", "muted", frame)))),
    ),
    ...hang.doubts.map((doubt) => make("p", "notice", doubt)),
  ];
}

/** @param {State} state */
function idleSection(state) {
  const { causes } = state.items.story;
  const total = causes.reduce((sum, { idleNs }) => sum + idleNs, 0);
  const lines = [...causes.entries()]
    .filter(([, { idleNs }]) => idleNs > 0)
    .sort(([, a], [, b]) => b.idleNs - a.idleNs)
    .map(([cause, { idleNs }]) => {
      const share = make("span", "muted", percent(idleNs / total));
      return make("li", "", causeChip(state, cause), make("span", "", duration(idleNs)), share);
    });
  return total > 0 ? [make("h2", "", "Idle GPU time, by cause"), make("ul", "shares idle", ...lines)] : [];
}

/** @param {State} state */
function gpuTimeSection({ items }) {
  const { gpuTime } = items.story;
  if (!gpuTime) return [];
  const lines = gpuTime.lines.map(({ site, ns, share }) => {
    const name = site ? button("to-finding", () => typeSearch(site), make("code", "", site)) : make("span", "muted", "no line known");
    return make("li", "", name, make("span", "", duration(ns)), make("span", "muted", percent(share)));
  });
  return [make("h2", "", `GPU time${gpuTime.isPerStep ? " in a step" : ""}, by line`), make("ul", "shares gpu-time", ...lines)];
}

/** @param {State} state */
function hintSection({ items }) {
  const cards = items.story.hints.map(({ letter, gain, kind, where, paragraphs }, index) => {
    const head = make("summary", "", make("span", "muted", `${letter} `), `${kind} · ${gain}`, make("code", "muted", where));
    return Object.assign(make("details", "hint", head, ...paragraphs.map(paragraph)), { open: index === 0 });
  });
  return cards.length > 0 ? [make("h2", "", "What faster kernels would gain"), ...cards] : [];
}

/** @param {State} state */
function crashSection({ items }) {
  if (!items.story.crash) return [];
  const { error, earlier } = items.story.crash;
  const list = (/** @type {string} */ title, /** @type {[string, string | null][]} */ rows) => {
    const entries = rows.map(([text, site]) => make("li", "", make("p", "", text, site && make("code", "muted", site))));
    return rows.length > 0 ? [make("h2", "", title), make("ul", "steps", ...entries)] : [];
  };
  const suspects = error.suspects.slice(0, MOST_SUSPECTS);
  return [
    make("div", "advice", paragraph(`Next: ${error.next}`)),
    ...list("The likeliest kernels", suspects.map(({ kernel, count, where }) => [`${kernel} × ${count}`, where])),
    ...list("Who holds the memory", (error.memory?.holders ?? []).map(({ bytes, where }) => [`${Math.round(bytes / 2 ** 20)} MiB`, where])),
    ...list("Other errors", earlier.map(({ summary, where }) => [summary, where])),
  ];
}
