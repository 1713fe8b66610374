// What the reader is looking at, and every action that changes it.

/** @import { Items, Link, Stretch } from "./data.js" */
/** @import { Row } from "./rows.js" */
import { byId } from "./dom.js";
import { causeColour, Palette } from "./palette.js";
import { Rows } from "./rows.js";
import { Search } from "./search.js";
import { padded, Viewport } from "./viewport.js";

export const CHAIN_STEPS = 6;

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
    /** @type {(Link & {row: Row, depth: number})[]} The selection, then what it waited for. */
    this.chain = [];
    /** @type {{stretch: Stretch, name: string, colour: string} | null} */
    this.focus = hang && { stretch: hang.stall, name: "no progress for ", colour: "cause-0" };
    /** The open finding. */
    this.finding = findings.length > 0 && !hang ? 0 : null;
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

  /** @param {number | undefined} item */
  select(item, steps = CHAIN_STEPS) {
    const chain = item === undefined ? [] : this.items.chain(item, steps);
    this.chain = chain.map((link) => ({ ...link, ...this.rows.find(link.item) }));
    this.refresh();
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

  zoomToSelection() {
    const { selection, items } = this;
    if (selection !== undefined)
      this.show(padded([items.start[selection], items.end[selection]], 0.5));
    else if (this.focus) this.show(padded(this.focus.stretch, 0.1));
  }

  /** @param {1 | -1} direction */
  selectNeighbour(direction) {
    if (this.chain.length === 0) return;
    const [{ item, row, depth }] = this.chain;
    const { members } = row.lanes[depth];
    const neighbour = members[members.indexOf(item) + direction];
    if (neighbour !== undefined) this.reveal(neighbour);
  }

  /**
   * Opens a finding and goes to its worst instance.
   * @param {number} index
   */
  openFinding(index) {
    const { worst, item, causes } = this.items.story.findings[index];
    this.finding = index;
    if (this.prediction !== index) this.hidePrediction();
    this.focus = { stretch: worst, name: "worst: ", colour: causeColour(this.items, causes[0]) };
    if (item !== null) this.rows.find(item).row.section.isFolded = false;
    this.select(item ?? undefined);
    this.show(padded(worst, 1.5));
    if (item !== null) this.scrollTo(this.chain[0].row);
  }

  hidePrediction() {
    this.prediction = null;
    this.rows.predicted = [];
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
