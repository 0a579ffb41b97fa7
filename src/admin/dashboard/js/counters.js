// Looks counters up, lists them and resets them.

/** @import { Counter, Counters } from "./types.js" */
import { describe, latestOnly, request } from "./api.js";
import { button, byId, code, fill, html, showTable, subject, typed } from "./dom.js";
import { NOTHING, count, duration, plural } from "./format.js";
import { current, fillForm, link, submitTo } from "./route.js";

const PAGE = 50;

const lookupForm = typed("lookup-form", HTMLFormElement);
const listForm = typed("list-form", HTMLFormElement);
const dialog = typed("reset-dialog", HTMLDialogElement);
const latest = latestOnly();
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
  fill(byId("counters-title"), isLookup ? "Counters of this descriptor" : "Counters in use");
  report("");
  return load(query);
}

/**
 * @param {URLSearchParams} query
 * @param {string} [cursor] Adds the page that starts here to those shown.
 */
function load(query, cursor = "") {
  const [domain, descriptor, contains] = ["domain", "descriptor", "contains"].map((name) => query.get(name) ?? "");
  const asked = descriptor
    ? request("counter", { domain, descriptor })
    : request("counters", { domain, contains, cursor, limit: String(PAGE) });
  /** @param {Counters} page */
  const show = (page) => {
    if (!cursor) shown.clear();
    const counters = page.counters.toSorted((a, b) => fullness(b) - fullness(a));
    for (const counter of counters) shown.set(counter.key, counter);
    next = page.next;
    byId("counters-scope").hidden = false;
    fill(byId("counters-scope"), page.shared ? "All replicas" : "This replica");
    showRows();
    if (shown.size > 0) return showTable("counters");
    if (!descriptor) return showTable("counters", next ? "None among the keys seen so far." : "None are in use.");
    const why = html("a", { href: link("explain", { domain, descriptors: descriptor }) }, "Explain why");
    showTable("counters", html("p", {}, "No limit applies to this descriptor, so it has no counter. ", why));
  };
  return latest(asked, show, (error) => {
    shown.clear();
    next = undefined;
    showRows();
    showTable("counters", ...describe(error));
  });
}

function showRows() {
  fill(byId("counters-rows"), ...[...shown.values()].map(row));
  byId("counters-pages").hidden = next === undefined;
  fill(byId("counters-count"), `${plural(shown.size, "counter")} so far`);
}

/**
 * The share of the limit that is used, from 0 to 1.
 * @param {Counter} counter
 */
function fullness({ used, remaining }) {
  if (used === null || remaining === null) return 0;
  return remaining === 0 ? 1 : used / (used + remaining);
}

/** @param {Counter} counter */
function row(counter) {
  const { descriptor, domain, limit, used, remaining, reset_seconds } = counter;
  const share = fullness(counter);
  const meter = html("span", { class: `meter ${share === 1 ? "bad" : share >= 0.8 ? "warn" : ""}` });
  meter.style.setProperty("--share", `${share * 100}%`);
  const reset = button("Reset", () => confirmReset(counter));
  reset.ariaLabel = `Reset ${descriptor}`;
  const wait = reset_seconds && used !== 0 ? duration(reset_seconds) : NOTHING;
  return html(
    "tr",
    {},
    html("td", {}, ...subject(descriptor, domain)),
    html("td", {}, limit?.text ?? "Not from a rule in force", limit && meter),
    html("td", { class: "number", "data-label": "Used" }, count(used)),
    html("td", { class: remaining === 0 ? "number refused" : "number", "data-label": "Remaining" }, count(remaining)),
    html("td", { class: "number", "data-label": "Reset in" }, wait),
    html("td", {}, used !== 0 && reset),
  );
}

/** @param {Counter} counter */
function confirmReset(counter) {
  const { descriptor, domain, limit } = counter;
  fill(byId("reset-subject"), ...subject(descriptor, limit ? `${domain} · ${limit.text}` : domain));
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "reset" && resetCounter(counter);
  dialog.showModal();
}

/** @param {Counter} counter */
async function resetCounter({ key, descriptor }) {
  try {
    /** @type {Counters} */
    const before = await request("counter", { key }, "DELETE");
    if (before.counters.length === 0) return report("bad", "This counter’s key is not valid any more.");
    report("good", html("strong", {}, "Reset"), " ", code(descriptor));
    const query = current().query;
    if (query.has("descriptor")) {
      await load(query);
    } else {
      shown.delete(key);
      showRows();
    }
    // The button that had the focus has gone.
    byId("counters-title").focus();
  } catch (error) {
    report("bad", html("strong", {}, "The counter may not have been reset."), ...describe(error));
  }
}

/**
 * @param {"good" | "bad" | ""} tone
 * @param {(Node | string)[]} text
 */
function report(tone, ...text) {
  byId("reset-result").className = tone && `notice ${tone}`;
  fill(byId("reset-result"), ...text);
}
