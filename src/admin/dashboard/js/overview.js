// The live figures.

/** @import { CallCounts, Figures, Store } from "./types.js" */
/** @import { Sample, Samples } from "./history.js" */
/** @import { Series } from "./chart.js" */
import { Chart, sparkline } from "./chart.js";
import { subject } from "./descriptor.js";
import { LiveRows, byId, fill, html, showTable } from "./dom.js";
import { NOTHING, count, micros, percent, rate } from "./format.js";
import { NO_CALLS, ruleKey, total } from "./history.js";
import { ruleLink } from "./route.js";

const ROWS = 10;
/** Rules are ranked over this many seconds, so that they do not swap places all the time. */
const RANK_OVER = 15;

/**
 * @param {(sample: Sample) => CallCounts} of
 * @returns {Series[]}
 */
function verdictSeries(of) {
  return [
    { label: "Allowed", tone: "allowed", value: (sample) => of(sample).allowed },
    { label: "Refused", tone: "refused", value: (sample) => of(sample).refused },
    { label: "Shadowed", tone: "shadowed", value: (sample) => of(sample).shadowed, rare: true },
  ];
}

/** @type {Series[]} */
const CALLS = [
  ...verdictSeries(({ calls }) => calls),
  { label: "Failed", tone: "failed", value: ({ calls }) => calls.failed, rare: true },
];
/** @type {Series[]} */
const LATENCY = [
  { label: "p99", tone: "slowest", value: ({ p99 }) => p99 },
  { label: "p50", tone: "typical", value: ({ p50 }) => p50 },
];
const charts = [
  new Chart(byId("calls-chart"), CALLS, rate),
  new Chart(byId("latency-chart"), LATENCY, micros),
  new Chart(byId("store-chart"), [{ label: "Mean", tone: "typical", value: ({ roundTrip }) => roundTrip }], micros),
];
const busiest = new LiveRows(byId("busiest-rows"));

/**
 * @param {Figures} figures
 * @param {Samples} history
 * @param {Store} store As this replica sees it.
 */
export function showFigures(figures, history, store) {
  const now = history.samples.at(-1);
  showCalls(figures, now);
  showStore(store, now);
  for (const chart of charts) chart.show(history.samples);
  showBusiest(figures, history);
}

/**
 * @param {Figures} figures
 * @param {Sample | undefined} now
 */
function showCalls({ calls }, now) {
  fill(byId("allowed-rate"), now ? `${rate(now.calls.allowed + now.calls.shadowed)}/s` : NOTHING);
  fill(byId("allowed-note"), `${count(calls.allowed + calls.shadowed)} since start`);
  fill(byId("refused-rate"), now ? `${rate(now.calls.refused)}/s` : NOTHING);
  const share = now?.calls.refused ? now.calls.refused / total(now.calls) : 0;
  fill(byId("refused-share"), share > 0 && `${percent(share)} of calls`);
  fill(byId("refused-note"), `${count(calls.refused)} since start`);
  byId("failed-rate").classList.toggle("bad", Boolean(now?.calls.failed));
  fill(byId("failed-rate"), now ? `${rate(now.calls.failed)}/s` : NOTHING);
  const failing = now?.calls.failed ? now.calls.failed / (now.calls.failed + total(now.calls)) : 0;
  fill(byId("failed-share"), failing > 0 && `${percent(failing)} of calls`);
  const causes = `${count(calls.store_errors)} store errors, ${count(calls.invalid)} invalid`;
  fill(byId("failed-note"), calls.store_errors + calls.invalid > 0 ? causes : "0 since start");
  fill(byId("latency-now"), now?.p99 ? micros(now.p99) : NOTHING);
  const idle = now ? "No calls just now" : "Measuring";
  fill(byId("latency-note"), now?.p50 ? `Half within ${micros(now.p50)}` : idle);
}

/**
 * @param {Store} store
 * @param {Sample | undefined} now
 */
function showStore(store, now) {
  const [state, tone] = storeState(store);
  byId("store-state").className = `figure ${tone}`;
  fill(byId("store-state"), state);
  const usual = store.shared ? "Redis, shared by all replicas" : "Each replica counts alone";
  fill(byId("store-note"), now?.calls.degraded ? `${rate(now.calls.degraded)}/s answered by failure policy` : usual);
  byId("store-card").hidden = !store.shared;
}

/** @param {Store} store */
function storeState({ shared, misconfigured, connected, proven, faults }) {
  if (!shared) return ["In memory", ""];
  if (misconfigured) return ["Set up wrong", "bad"];
  if (!connected) return ["Unreachable", "bad"];
  if (faults.length > 0) return ["Degraded", "warn"];
  return proven ? ["Healthy", "good"] : ["Connecting", "warn"];
}

/**
 * @param {Figures} figures
 * @param {Samples} history
 */
function showBusiest(figures, history) {
  const [minute, lately] = [history.recent(60), history.recent(RANK_OVER)];
  const rules = figures.busiest_rules.map((rule) => {
    const key = ruleKey(rule);
    const of = (/** @type {Sample | undefined} */ sample) => sample?.rules.get(key) ?? NO_CALLS;
    return { ...rule, key, of, load: lately.reduce((sum, sample) => sum + total(of(sample)), 0) };
  });
  busiest.show(
    rules.sort((a, b) => b.load - a.load).map((rule) => [rule.key, rule]),
    ROWS,
    ({ path, domain }) => html("td", {}, ...subject(path, ruleLink(domain, path), domain)),
    ({ of }) => {
      const now = of(minute.at(-1));
      const shadowed = now.shadowed > 0 && html("small", { class: "shadowed" }, `${rate(now.shadowed)} shadowed`);
      return [
        html("td", { class: "trend" }, sparkline(verdictSeries(of), minute)),
        html("td", { class: "number" }, rate(now.allowed + now.shadowed), shadowed),
        html("td", { class: now.refused > 0 ? "number refused" : "number" }, rate(now.refused)),
      ];
    },
  );
  showTable("busiest", ...(rules.length > 0 ? [] : ["No call has matched a rule yet."]));
}
