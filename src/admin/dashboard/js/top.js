// The counters that have used most. The server gives the top of each part of the store, and they are merged here.

/** @import { Counter, Counters } from "./types.js" */
import { request } from "./api.js";

/**
 * Goes through the whole store, unless the reader moves on meanwhile.
 * @param {Record<string, string>} filter
 * @param {string} top
 * @returns {Promise<Counters>}
 */
export async function requestTop(filter, top) {
  const asked = location.hash;
  /** @type {Counter[]} */
  let counters = [];
  let cursor = "";
  for (;;) {
    /** @type {Counters} */
    const part = await request("counters", { ...filter, top, cursor });
    const byKey = new Map([...counters, ...part.counters].map((counter) => [counter.key, counter]));
    counters = [...byKey.values()].sort((a, b) => (b.used ?? 0) - (a.used ?? 0)).slice(0, Number(top));
    if (part.next === undefined || location.hash !== asked) return { shared: part.shared, counters };
    cursor = part.next;
  }
}
