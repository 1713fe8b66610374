// What the reader is looking at, and every action that changes it.

/** @import { Items, Link, Stretch } from "./data.js" */
/** @import { Row } from "./rows.js" */
import { stalledChain } from "./data.js";
import { byId } from "./dom.js";
import { duration } from "./format.js";
import { causeColour, hangColour, Palette } from "./palette.js";
import { Rows } from "./rows.js";
import { Search } from "./search.js";
import { padded, Viewport } from "./viewport.js";

/** @typedef {Link & {row: Row, depth: number}} Placed */

export const CHAIN_STEPS = 6;
/** The name of the focus on a finding's worst instance. */
export const WORST = "worst: ";

export class State {
  /**
   * @param {Items} items
   * @param {() => void} repaint Called when only the canvases change.
   * @param {() => void} refresh Called when the panels or the rows change too.
   */
  constructor(items, repaint, refresh) {
    const { extent, home, findings, hang } = items.story;
    this.items = items;
    this.repaint = repaint;
    this.refresh = refresh;
    this.rows = new Rows(items);
    this.palette = new Palette(items);
    this.search = new Search(items, "");
    this.home = padded(home, 0.01);
    this.view = new Viewport(padded(extent, 0.05), this.home);
    this.overview = new Viewport(this.home, this.home);
    /** @type {Placed[]} The selection, then what it waited for. */
    this.chain = [];
    /** The chains of a hang, which stay whatever is selected. */
    this.stalls = (hang?.chains ?? []).map((steps) => this.placed(stalledChain(steps)));
    /** @type {{stretch: Stretch, name: string, colour: string} | null} */
    this.focus = hang && { stretch: hang.stall, name: "no progress for ", colour: hangColour(hang) };
    const phases = items.tracks.find(({ kind }) => kind === "steps") ?? { from: 0, to: 0 };
    const all = Array.from({ length: phases.to - phases.from }, (_, at) => phases.from + at);
    /** The items that are steps, in order. */
    this.steps = all.filter((item) => items.labelOf(item).style === "step" && !items.merged[item]);
    const byTime = this.steps.toSorted((a, b) => items.length(a) - items.length(b));
    /** @type {number | undefined} */
    this.typical = byTime[Math.floor((byTime.length - 1) / 2)];
    this.slowest = byTime.at(-1);
    /** @type {number | null} The step that is shown beside the typical one. */
    this.step = null;
    /** The open finding. */
    this.finding = findings.length > 0 && !items.story.hintsLead ? 0 : null;
    /** The selection and the focus are the open finding's worst instance. */
    this.isAtWorst = false;
    /** @type {number | null} The finding whose prediction is shown. */
    this.prediction = null;
  }

  /** @returns {number | undefined} */
  get selection() {
    return this.chain[0]?.item;
  }

  /** @param {Stretch} stretch */
  show(stretch) {
    this.view.show(stretch);
    this.repaint();
  }

  /** @param {Link[]} links */
  placed(links) {
    return links.map((link) => ({ ...link, ...this.rows.find(link.item) }));
  }

  /** @param {number | undefined} item */
  select(item, isWorst = false) {
    this.isAtWorst = isWorst;
    this.chain = item === undefined ? [] : this.placed(this.items.chain(item, CHAIN_STEPS));
    this.refresh();
  }

  /** @param {number} steps The length that the selection's chain is to have. */
  follow(steps) {
    this.chain = this.placed(this.items.chain(this.chain[0].item, steps));
    this.refresh();
  }

  /** @param {Stretch} stretch */
  measure(stretch) {
    this.focus = { stretch, name: "", colour: "accent" };
    this.select(undefined);
  }

  /**
   * Selects an item as a prediction or a typical step draws it.
   * @param {number} item
   * @param {Row} row
   */
  selectIn(item, row) {
    const depth = row.lanes.findIndex((lane) => lane.members.includes(item));
    this.isAtWorst = false;
    this.chain = [{ item, row, depth, reason: undefined, target: -1 }];
    this.refresh();
  }

  /** Opens on what the reader came for: a hang, a crash, or else a typical step. */
  begin() {
    const { items, stalls, typical } = this;
    const { crash, hang } = items.story;
    if (typical !== undefined && !hang && !crash) {
      this.show(padded([items.start[typical], items.end[typical]], 0.25));
    }
    this.select(stalls[0]?.[0]?.item);
    if (crash && crash.item !== null) this.reveal(crash.item);
  }

  /**
   * Shows a step with the typical one under it, both from their starts.
   * @param {number | null} step
   */
  compare(step) {
    const { items, rows, typical } = this;
    this.step = step;
    rows.typical = [];
    if (step !== null && typical !== undefined) {
      const [start, usual] = [items.start[step], items.length(typical)];
      const name = `A typical one (${items.labelOf(typical).name}, ${duration(usual)})`;
      const sections = step === typical ? [] : rows.recorded;
      rows.typical = sections.map((it) => it.shifted(start - items.start[typical], `${name} · ${it.group.name}`));
      this.hidePrediction();
      this.focus = { stretch: [start, items.end[step]], name: `${items.labelOf(step).name}: `, colour: "accent" };
      this.show(padded([start, start + Math.max(usual, items.length(step))], 0.05));
      byId("scroller").scrollTop = 0;
    }
    this.select(step ?? undefined);
  }

  /** @param {1 | -1} direction */
  compareNeighbour(direction) {
    const { steps, step, typical } = this;
    const next = steps[steps.indexOf(step ?? typical ?? -1) + direction];
    if (next !== undefined) this.compare(next);
  }

  /**
   * Selects an item and brings it into sight, zooming only if it would be too small or too large.
   * @param {number} item
   */
  reveal(item) {
    this.rows.find(item).row.section.isFolded = false;
    this.select(item);
    const { view } = this;
    const [start, end] = [this.items.start[item], this.items.end[item]];
    if (end - start < 4 * view.nsPerPixel && end > start) this.show(padded([start, end], 15));
    else if (end - start > view.length) this.show(padded([start, end], 0.1));
    else if (start < view.start || end > view.end) {
      this.show([(start + end - view.length) / 2, (start + end + view.length) / 2]);
    }
    this.scrollTo(this.chain[0].row);
  }

  /** @param {Row} row */
  scrollTo(row) {
    const scroller = byId("scroller");
    const { scrollTop, clientHeight } = scroller;
    if (row.top < scrollTop || row.top + row.height > scrollTop + clientHeight) {
      scroller.scrollTop = row.top - clientHeight / 3;
    }
  }

  /**
   * Where an item of a chain is drawn.
   * @param {Placed} link
   * @returns {Stretch}
   */
  stretchOf({ item, row: { section } }) {
    return [section.times.start[item] + section.shift, section.times.end[item] + section.shift];
  }

  zoomToSelection() {
    if (this.chain.length > 0) this.show(padded(this.stretchOf(this.chain[0]), 0.5));
    else if (this.focus) this.show(padded(this.focus.stretch, 0.1));
  }

  /** @param {1 | -1} direction */
  selectNeighbour(direction) {
    if (this.chain.length === 0) {
      const lane = this.rows.shown.find(({ track }) => track?.kind === "stream")?.lanes[0];
      const first = lane?.itemAt(this.view.start + this.view.length / 2, Infinity);
      return first === undefined ? undefined : this.reveal(first);
    }
    const [{ item, row, depth }] = this.chain;
    const { members } = row.lanes[depth];
    const neighbour = members[members.indexOf(item) + direction];
    if (neighbour === undefined) return;
    if (this.rows.recorded.includes(row.section)) this.reveal(neighbour);
    else this.selectIn(neighbour, row);
  }

  /**
   * Selects what lies nearest in time in the lane above or below.
   * @param {1 | -1} direction
   */
  selectAcross(direction) {
    if (this.chain.length === 0) return byId("scroller").scrollBy(0, 60 * direction);
    const [link] = this.chain;
    const lanes = this.rows.shown.flatMap((row) => row.lanes.map((lane) => ({ row, lane })));
    const here = lanes.findIndex(({ row, lane }) => row === link.row && lane === row.lanes[link.depth]);
    const [start, end] = this.stretchOf(link);
    const time = (Math.max(start, this.view.start) + Math.min(end, this.view.end)) / 2;
    for (let at = here + direction; lanes[at]; at += direction) {
      const { row, lane } = lanes[at];
      const item = lane.itemAt(time - row.section.shift, this.view.length / 2);
      if (item === undefined) continue;
      if (this.rows.recorded.includes(row.section)) this.select(item);
      else this.selectIn(item, row);
      return this.scrollTo(row);
    }
  }

  /**
   * Opens a finding and goes to its worst instance.
   * @param {number} index
   */
  openFinding(index) {
    const { worst, item, causes } = this.items.story.findings[index];
    this.finding = index;
    if (this.prediction !== index) this.hidePrediction();
    [this.step, this.rows.typical] = [null, []];
    this.focus = { stretch: worst, name: WORST, colour: causeColour(this.items, causes[0]) };
    if (item !== null) this.rows.find(item).row.section.isFolded = false;
    this.select(item ?? undefined, true);
    this.show(padded(worst, 1.5));
    // The streams show what was lost, and the panel below shows the call.
    byId("scroller").scrollTop = 0;
    const onGpu = this.chain.find(({ row }) => row.section.group.isGpu);
    if (onGpu) this.scrollTo(onGpu.row);
  }

  hidePrediction() {
    this.prediction = null;
    this.rows.predicted = [];
    if (this.chain[0]?.row.section.isPredicted) this.chain = [];
  }

  async togglePrediction() {
    const { finding, items } = this;
    if (finding === null || !items.story.findings[finding].hasPrediction) return;
    if (this.prediction === finding) {
      this.hidePrediction();
      return this.refresh();
    }
    const times = await items.predict(finding);
    if (this.finding !== finding) return;
    const names = items.story.findings[finding].causes.map(
      (cause) => items.story.causes[cause].name,
    );
    this.rows.predict(times, `Predicted after fix ${finding + 1}: ${names.join(" + ")}`);
    this.prediction = finding;
    [this.step, this.rows.typical] = [null, []];
    this.focus = null;
    this.select(undefined);
    this.show(this.home);
    const rows = this.rows.predicted[0]?.rows;
    if (rows) this.scrollTo(rows[Math.min(3, rows.length - 1)]);
  }

  /** @param {"light" | "dark"} theme */
  setTheme(theme) {
    document.documentElement.dataset.theme = theme;
    this.palette = new Palette(this.items);
    this.repaint();
  }

  toggleTheme() {
    this.setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  }
}
