// Turns the server's running totals into rates. The server keeps no history, so this starts when the page opens.

/** @import { CallCounts, Fleet, Status } from "./types.js" */

/** How many seconds are kept. */
export const KEPT = 300;
const LONGEST_GAP = 30;

/**
 * What happened between two statuses. Rates are per second, times in microseconds.
 * @typedef {object} Sample
 * @property {number} at In seconds.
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

export class Samples {
  /** @type {Sample[]} */
  samples = [];

  /** @param {Sample} sample */
  push(sample) {
    this.samples = [...this.samples, sample].filter(({ at }) => sample.at - at <= KEPT);
  }

  /** @param {number} seconds */
  recent(seconds) {
    const now = this.samples.at(-1)?.at ?? 0;
    return this.samples.filter(({ at }) => now - at <= seconds);
  }
}

/** One replica's. */
export class History extends Samples {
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
      this.push(between(last, status));
    }
    this.#last = status;
  }
}

/** All replicas'. They report rates, since a sum of running totals would jump whenever one comes or goes. */
export class FleetHistory extends Samples {
  /**
   * @param {Fleet} fleet
   * @param {number[]} bounds Of the latency's buckets.
   */
  add({ per_second: rates, latency, busiest_rules }, bounds) {
    const at = performance.now() / 1000;
    // A line across the time in which nobody looked would be made up.
    if (at - (this.samples.at(-1)?.at ?? at) > LONGEST_GAP) this.samples = [];
    this.push({
      at,
      calls: { ...rates, failed: rates.store_errors + rates.invalid },
      p50: quantile(0.5, latency, bounds),
      p99: quantile(0.99, latency, bounds),
      roundTrip: rates.scripts > 0 ? (rates.script_seconds * 1e6) / rates.scripts : null,
      rules: new Map(busiest_rules.map((rule) => [ruleKey(rule), rule.per_second])),
    });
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
