// Looks counters up and lists them.

/** @import { Counter, Counters } from "./types.js" */
import { describe, request } from "./api.js";
import { origin, readable, subject } from "./descriptor.js";
import { LiveRows, button, byId, fill, html, showTable, typed } from "./dom.js";
import { Feed } from "./feed.js";
import { NOTHING, count, duration, plural, time } from "./format.js";
import { confirmReset, report } from "./reset.js";
import { requestTop } from "./top.js";
import { current, fillForm, link, submitTo } from "./route.js";

const PAGE = 50;

const lookupForm = typed("lookup-form", HTMLFormElement);
const listForm = typed("list-form", HTMLFormElement);
const rows = new LiveRows(byId("counters-rows"));
const feed = new Feed(byId("counters-card"));
submitTo(lookupForm, "counters");
submitTo(listForm, "counters");

/** @type {Map<string, Counter>} By key, since a scan can find one twice. */
const shown = new Map();
/** @type {string | undefined} */
let next;

byId("counters-more").addEventListener("click", () => load(current().query, next));

/** @param {URLSearchParams} query */
export function showCounters(query) {
  const isLookup = query.has("descriptor");
  fillForm(lookupForm, isLookup ? query : new URLSearchParams());
  fillForm(listForm, isLookup ? new URLSearchParams() : query);
  const field = typed("lookup-descriptor", HTMLInputElement);
  field.value = readable(field.value);
  const under = query.has("override") ? `, under an override of ${query.get("override")}` : "";
  const listed = query.has("top") ? "Counters that have used most" : "Counters in use";
  const when = query.has("window") ? ", in an ended window" : "";
  fill(byId("counters-title"), `${isLookup ? `Counters of this descriptor${under}` : listed}${when}`);
  report("");
  return load(query);
}

/**
 * @param {URLSearchParams} query
 * @param {string} [cursor] Adds the page that starts here to those shown, which are then no longer followed.
 */
function load(query, cursor = "") {
  const names = ["domain", "descriptor", "override", "contains", "name", "window", "top"];
  const [domain, descriptor, override, contains, name, window, top] = names.map((it) => query.get(it) ?? "");
  const ask = () => {
    if (descriptor) return request("counter", { domain, descriptor, override, window });
    const filter = { domain, contains, name, window };
    return top ? requestTop(filter, top) : request("counters", { ...filter, cursor, limit: String(PAGE) });
  };
  /** @param {Counters} page */
  const show = (page) => {
    if (!cursor) shown.clear();
    const counters = top ? page.counters : page.counters.toSorted((a, b) => fullness(b) - fullness(a));
    for (const counter of counters) shown.set(counter.key, counter);
    next = page.next;
    byId("counters-scope").hidden = false;
    fill(byId("counters-scope"), page.shared ? "All replicas" : "This replica");
    showRows();
    showTable("counters", ...(shown.size > 0 ? [] : [whyNone(domain, descriptor)]));
  };
  /** @param {unknown} error */
  const fail = (error) => {
    shown.clear();
    next = undefined;
    showRows();
    showTable("counters", ...describe(error));
  };
  rows.release();
  return feed.follow(ask, show, fail, !cursor && !top && !window);
}

/**
 * @param {string} domain
 * @param {string} descriptor
 */
function whyNone(domain, descriptor) {
  if (current().query.has("window") && !next) return "Nothing is on record. Only a limit with retain keeps its windows.";
  if (!descriptor) return next ? "None among the keys seen so far." : "None are in use.";
  if (descriptor.includes("=sha256")) return "No counter in use has this fingerprint.";
  const why = html("a", { href: link("explain", { domain, descriptors: descriptor }) }, "Explain why");
  return html("p", {}, "No limit applies to this descriptor, so it has no counter. ", why);
}

function showRows() {
  rows.show([...shown], shown.size, nameCell, figures);
  byId("counters-pages").hidden = next === undefined;
  fill(byId("counters-count"), `${plural(shown.size, "counter")} so far`);
}

/**
 * The share of the limit that is used or held, from 0 to 1.
 * @param {Counter} counter
 */
function fullness({ used, held = 0, remaining }) {
  if (used === null || remaining === null) return 0;
  return remaining === 0 ? 1 : (used + held) / (used + held + remaining);
}

/** @param {Counter} counter */
function nameCell(counter) {
  const sharers = counter.shared_by.length > 0 ? [`shared by ${readable(counter.shared_by.join(","))}`] : [];
  const { domain, descriptor } = counter;
  const adjust = html("a", { href: link("adjustments", { domain, descriptor }) }, "Adjust");
  return html("td", {}, ...subject(readable(descriptor), undefined, ...origin(counter), ...sharers, adjust));
}

/**
 * What was spent, and what calls still hold.
 * @param {Counter} counter
 */
function usage({ key, used, held }) {
  if (held !== undefined && key.endsWith(":i")) return [count(held), html("small", {}, "in flight")];
  return [count(used), held ? html("small", {}, `and ${count(held)} reserved`) : ""];
}

/** @param {Counter} counter */
function figures(counter) {
  const { key, descriptor, limit, used, remaining, reset_seconds, window, in_penalty } = counter;
  const isWhole = used === 0 && !counter.held && !in_penalty;
  const share = fullness(counter);
  const meter = html("span", { class: `meter ${share === 1 ? "bad" : share >= 0.8 ? "warn" : ""}` });
  meter.style.setProperty("--share", `${share * 100}%`);
  const reset = button("Reset", () => confirmReset(shown.get(key) ?? counter, showReset));
  reset.ariaLabel = `Reset ${readable(descriptor)}`;
  const wait = reset_seconds && !isWhole ? duration(reset_seconds) : NOTHING;
  const unknown = counter.name ? `Named ${counter.name}, in several rules` : "Not from a rule in force";
  const period = window ? html("div", {}, `${time(window.start)} to ${time(window.end)}`) : "";
  return [
    html("td", {}, limit?.text ?? unknown, limit && !window && meter, period),
    html("td", { class: "number", "data-label": "Used" }, ...usage(counter)),
    html("td", { class: remaining === 0 ? "number refused" : "number", "data-label": "Remaining" }, count(remaining)),
    html("td", { class: "number", "data-label": "Reset in" }, wait, in_penalty && html("small", {}, "In a penalty")),
    html("td", {}, !isWhole && !window && reset),
  ];
}

function showReset() {
  if (current().view !== "counters") return;
  // The button that had the focus is about to go.
  byId("counters-title").focus();
  load(current().query);
}
