// The keys that are refused most.

/** @import { RefusedKey } from "./types.js" */
import { describe, request } from "./api.js";
import { origin, readable, subject } from "./descriptor.js";
import { LiveRows, byId, html, showTable, typed } from "./dom.js";
import { Feed } from "./feed.js";
import { count, duration } from "./format.js";
import { link } from "./route.js";

const PAGE = 10;
/** A key whose last refusal is this recent is being refused now. */
const NOW_SECONDS = 5;

const search = typed("refused-search", HTMLInputElement);
const rows = new LiveRows(byId("refused-rows"));
const feed = new Feed(byId("refused-card"));
let wanted = PAGE;
let scope = "replica";

search.addEventListener("input", () => {
  wanted = PAGE;
  showRefused();
});
byId("refused-more").addEventListener("click", () => {
  wanted = Math.min(wanted * 3, 1000);
  showRefused();
});

/** @param {"replica" | "fleet"} whose */
export function followRefused(whose) {
  scope = whose;
  showRefused();
}

function showRefused() {
  const contains = search.value.trim();
  /** @param {{keys: RefusedKey[], found: number}} answer */
  const show = ({ keys, found }) => {
    const named = (/** @type {RefusedKey} */ key) => JSON.stringify([key.domain, key.descriptor, key.override]);
    rows.show(keys.map((key) => [named(key), key]), wanted, name, figures);
    byId("refused-pages").hidden = found <= keys.length;
    byId("refused-count").textContent = `${count(keys.length)} of ${count(found)}`;
    const nothing = contains ? "No such key was refused" : "Nothing was refused";
    showTable("refused", ...(keys.length > 0 ? [] : [`${nothing} in the last ten minutes.`]));
  };
  rows.release();
  feed.follow(() => request("refused", { scope, contains, limit: String(wanted) }), show, (error) => {
    rows.clear();
    byId("refused-pages").hidden = true;
    showTable("refused", ...describe(error));
  });
}

/** @param {RefusedKey} key */
function name(key) {
  const { domain, descriptor, truncated, override } = key;
  // What is left of a long descriptor would lead to another counter.
  const href = truncated ? undefined : link("counters", { domain, descriptor, override: override ?? "" });
  const details = override === null ? origin(key) : [...origin(key), `override of ${override}`];
  return html("td", {}, ...subject(readable(descriptor), href, ...details));
}

/** @param {RefusedKey} key */
function figures({ refusals, seconds_ago }) {
  const now = seconds_ago <= NOW_SECONDS;
  const last = html("small", now ? { class: "refused" } : {}, now ? "now" : `${duration(seconds_ago)} ago`);
  return [html("td", { class: "number" }, count(refusals), last)];
}
