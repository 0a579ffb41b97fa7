// Turns the server's running totals into rates. The server keeps no history, so this starts when the page opens.

/** @import { Status, CallCounts } from "./types.js" */

/** How many seconds are kept. */
export const KEPT = 300;

/**
 * What happened between two statuses. Rates are per second, times in microseconds.
 * @typedef {object} Sample
 * @property {number} at The server's uptime.
 * @property {CallCounts & {failed: number, degraded: number}} calls
 * @property {number | null} p50
 * @property {number | null} p99
 * @property {number | null} roundTrip
 * @property {Map<string, CallCounts>} rules
 */

/** @type {CallCounts} */
export const NO_CALLS = { allowed: 0, refused: 0, shadowed: 0 };

/** @param {CallCounts} verdicts */
export function total({ allowed, refused, shadowed }) {
  return allowed + refused + shadowed;
}

/**
 * A name for a rule that outlasts reloads.
 * @param {{domain: string, path: string}} rule
 */
export function ruleKey({ domain, path }) {
  return JSON.stringify([domain, path]);
}

export class History {
  /** @type {Sample[]} */
  samples = [];
  /** @type {Status | undefined} */
  #last;

  /** @param {Status} status */
  add(status) {
    const last = this.#last;
    if (!last || last.replica !== status.replica || last.uptime_seconds > status.uptime_seconds) {
      this.samples = [];
    } else if (status.uptime_seconds - last.uptime_seconds < 0.5) {
      // Too short to give a steady rate.
      return;
    } else {
      this.samples = [...this.samples, between(last, status)].filter(({ at }) => status.uptime_seconds - at <= KEPT);
    }
    this.#last = status;
  }

  /** @param {number} seconds */
  recent(seconds) {
    const now = this.samples.at(-1)?.at ?? 0;
    return this.samples.filter(({ at }) => now - at <= seconds);
  }
}

/**
 * @param {Status} before
 * @param {Status} after
 * @returns {Sample}
 */
function between(before, after) {
  const seconds = after.uptime_seconds - before.uptime_seconds;
  /** @type {(from: number, to: number) => number} */
  const rate = (from, to) => Math.max(0, to - from) / seconds;
  /** @type {(from: CallCounts, to: CallCounts) => CallCounts} */
  const rates = (from, to) => ({
    allowed: rate(from.allowed, to.allowed),
    refused: rate(from.refused, to.refused),
    shadowed: rate(from.shadowed, to.shadowed),
  });
  const [from, to] = [before.calls, after.calls];
  const latency = to.latency.counts.map((calls, bucket) => calls - from.latency.counts[bucket]);
  const scripts = after.store.scripts - before.store.scripts;
  // A rule that has only now joined the list has no rate yet.
  const known = new Map(before.busiest_rules.map((rule) => [ruleKey(rule), rule]));
  return {
    at: after.uptime_seconds,
    calls: {
      ...rates(from, to),
      failed: rate(from.store_errors + from.invalid, to.store_errors + to.invalid),
      degraded: rate(from.degraded, to.degraded),
    },
    p50: quantile(0.5, latency, after.latency_bounds_micros),
    p99: quantile(0.99, latency, after.latency_bounds_micros),
    roundTrip: scripts > 0 ? ((after.store.script_seconds - before.store.script_seconds) * 1e6) / scripts : null,
    rules: new Map(after.busiest_rules.map((rule) => [ruleKey(rule), rates(known.get(ruleKey(rule)) ?? rule, rule)])),
  };
}

/**
 * Interpolates within a histogram's bucket, as Prometheus does.
 * @param {number} share
 * @param {number[]} counts
 * @param {number[]} bounds
 */
function quantile(share, counts, bounds) {
  let rank = share * counts.reduce((sum, calls) => sum + calls, 0);
  for (const [bucket, calls] of counts.entries()) {
    if (calls > 0 && rank <= calls) {
      const low = bounds[bucket - 1] ?? 0;
      return low + ((bounds[bucket] ?? low) - low) * (rank / calls);
    }
    rank -= calls;
  }
  return null;
}
