// Charts over time. They are drawn in a square of SIZE, which the style sheet stretches.

/** @import { Sample } from "./history.js" */
import { fill, html, svg } from "./dom.js";
import { NOTHING, duration } from "./format.js";
import { KEPT } from "./history.js";

const SIZE = 1000;
const CANVAS = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" };
/** A chart shows the first of these many seconds that holds all its samples. */
const SPANS = [60, 120, KEPT];

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {string} tone The class that colours it.
 * @property {(sample: Sample) => number | null} value
 * @property {boolean} [rare] It is in the legend only while it has something to show.
 */

/**
 * The first round number from `value` up whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * Draws each series as a line over a tinted area. They are not stacked, so each reads against the scale.
 * @param {Series[]} series
 * @param {Sample[]} samples
 * @param {number} span
 * @param {number} top
 */
function shapes(series, samples, span, top) {
  const now = samples.at(-1)?.at ?? 0;
  // A red line along zero would look like trouble.
  const active = series.filter((one) => highest([one], samples) > 0);
  return active.flatMap(({ tone, value }) => {
    /** @type {[number, number][][]} The stretches between samples that have no value. */
    const runs = [[]];
    for (const sample of samples) {
      const y = value(sample);
      if (y === null) runs.push([]);
      else runs[runs.length - 1].push([SIZE * (1 - (now - sample.at) / span), SIZE * (1 - y / top)]);
    }
    const drawn = runs.filter((run) => run.length > 0);
    const line = drawn.map((run) => `M${run.join("L")}h0`).join("");
    const area = drawn.map((run) => `M${run[0][0]},${SIZE}L${run.join("L")}V${SIZE}Z`).join("");
    return [svg("path", { class: `area ${tone}`, d: area }), svg("path", { class: tone, d: line })];
  });
}

/**
 * @param {Series[]} series
 * @param {Sample[]} samples
 */
function highest(series, samples) {
  return Math.max(0, ...series.flatMap(({ value }) => samples.map((sample) => value(sample) ?? 0)));
}

/**
 * A chart of one minute, without scale or legend.
 * @param {Series[]} series
 * @param {Sample[]} samples
 */
export function sparkline(series, samples) {
  const floor = svg("path", { class: "grid", d: `M0,${SIZE}h${SIZE}` });
  const drawing = shapes(series, samples, SPANS[0], highest(series, samples) * 1.1);
  return svg("svg", { ...CANVAS, "aria-hidden": "true" }, floor, ...drawing);
}

/** A chart whose legend gives the latest values, or those under the pointer. */
export class Chart {
  #legend = html("div", { class: "legend" });
  #scale = html("div", { class: "scale", "aria-hidden": "true" });
  #canvas = svg("svg", { ...CANVAS, "aria-hidden": "true" });
  #times = html("div", { class: "times", "aria-hidden": "true" });
  #series;
  #format;
  /** @type {Sample[]} */
  #samples = [];
  /** @type {number | null} From 0 at the left edge to 1 at the right. */
  #pointer = null;

  /**
   * @param {HTMLElement} home
   * @param {Series[]} series
   * @param {(value: number) => string} format
   */
  constructor(home, series, format) {
    this.#series = series;
    this.#format = format;
    fill(home, this.#legend, html("div", { class: "plot" }, this.#scale, this.#canvas, this.#times));
    this.#canvas.addEventListener("pointermove", (event) => {
      const { left, width } = this.#canvas.getBoundingClientRect();
      this.#pointer = (event.clientX - left) / width;
      this.show(this.#samples);
    });
    this.#canvas.addEventListener("pointerleave", () => {
      this.#pointer = null;
      this.show(this.#samples);
    });
    this.show([]);
  }

  /** @param {Sample[]} samples */
  show(samples) {
    this.#samples = samples;
    const now = samples.at(-1)?.at ?? 0;
    const span = SPANS.find((seconds) => now - (samples[0]?.at ?? 0) <= seconds) ?? KEPT;
    const series = this.#series.filter((one) => !one.rare || highest([one], samples) > 0);
    const top = roundUp(Math.max(2, highest(series, samples)));
    const pointedAt = now - (1 - (this.#pointer ?? 1)) * span;
    const chosen = samples.find(({ at }) => at >= pointedAt - 0.5) ?? samples.at(-1);

    const grid = svg("path", { class: "grid", d: [0, SIZE / 2, SIZE].map((y) => `M0,${y}h${SIZE}`).join("") });
    const x = chosen && this.#pointer !== null ? SIZE * (1 - (now - chosen.at) / span) : null;
    const cursor = x !== null && svg("path", { class: "cursor", d: `M${x},0v${SIZE}` });
    fill(this.#canvas, grid, ...shapes(series, samples, span, top), cursor);
    fill(this.#scale, ...[this.#format(top), this.#format(top / 2), "0"].map((text) => html("span", {}, text)));
    const times = [`${duration(span)} ago`, `${duration(span / 2)} ago`, "now"];
    fill(this.#times, ...times.map((text) => html("span", {}, text)));
    const entries = series.map(({ label, tone, value }) => {
      const shown = chosen ? value(chosen) : null;
      return html("span", { class: tone }, label, html("b", {}, shown === null ? NOTHING : this.#format(shown)));
    });
    fill(this.#legend, ...entries);
  }
}
