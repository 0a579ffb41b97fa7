// Makes, lists and ends overrides, credits and blocks.

/** @import { Adjustment, Adjustments } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { describe, request } from "./api.js";
import { readable, subject } from "./descriptor.js";
import { LiveRows, button, byId, code, fill, html, showTable, typed } from "./dom.js";
import { Feed } from "./feed.js";
import { plural, time } from "./format.js";
import { current, fillForm, link, submitTo } from "./route.js";

const PAGE = 50;

const form = typed("adjust-form", HTMLFormElement);
const choice = typed("adjust-change", HTMLSelectElement);
const searchForm = typed("adjustments-form", HTMLFormElement);
const dialog = typed("end-dialog", HTMLDialogElement);
const rows = new LiveRows(byId("adjustments-rows"));
const feed = new Feed(byId("adjustments-card"));

/** @type {Map<string, Adjustment>} */
const shown = new Map();
/** @type {string | undefined} */
let next;
let isSending = false;

submitTo(searchForm, "adjustments");
choice.addEventListener("change", showFields);
byId("adjustments-more").addEventListener("click", () => load(next));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  make();
});

/**
 * A link can fill in who is meant, but not what is to be done.
 * @param {URLSearchParams} query
 */
export function showAdjustments(query) {
  const domain = query.get("domain");
  fillForm(form, new URLSearchParams({ ...(domain && { domain }), descriptor: readable(query.get("descriptor") ?? "") }));
  fillForm(searchForm, query);
  showFields();
  report("");
  return load();
}

/** A field that the chosen change does not take is disabled, and so is neither required nor sent. */
function showFields() {
  for (const field of form.querySelectorAll("input")) {
    field.disabled = field.dataset.unless === choice.value;
    field.parentElement?.toggleAttribute("hidden", field.disabled);
  }
}

function make() {
  const entered = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const { number, end, ...query } = Object.fromEntries(entered);
  if (choice.value === "credit") return send("In force", "credit", { ...query, amount: number }, "POST");
  if (/^for ?ever$/i.test(end)) query.forever = "true";
  else query[/^\d{4}-/.test(end) ? "until" : "for"] = end;
  if (choice.value === "block") return send("In force", "block", query, "PUT");
  return send("In force", "override", { ...query, [choice.value]: number }, "PUT");
}

/** @param {Adjustment} adjustment */
function confirmEnd({ id, descriptor, domain, text }) {
  fill(byId("end-subject"), code(readable(descriptor)), html("small", {}, `${domain} · ${text}`));
  dialog.returnValue = "";
  dialog.onclose = () => {
    if (dialog.returnValue !== "end") return;
    // The button that had the focus is about to go.
    byId("adjustments-title").focus();
    send("Ended", "adjustment", { id }, "DELETE");
  };
  dialog.showModal();
}

/**
 * One at a time, so that a double click gives one credit.
 * @param {string} outcome
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {"PUT" | "POST" | "DELETE"} method
 */
async function send(outcome, path, query, method) {
  if (isSending) return;
  isSending = true;
  report("warn", "Sending…");
  try {
    /** @type {Adjustments} */
    const { adjustments: [done] } = await request(path, query, method);
    if (!done) report("warn", "It had ended already.");
    else report("good", html("strong", {}, outcome), " ", code(readable(done.descriptor)), ` ${done.text}`);
    if (method === "POST") typed("adjust-number", HTMLInputElement).value = "";
    await load();
  } catch (error) {
    report("bad", ...describe(error));
  } finally {
    isSending = false;
  }
}

/** @param {string} [cursor] Adds the page that starts here to those shown, which are then no longer followed. */
function load(cursor = "") {
  const contains = current().query.get("contains") ?? "";
  /** @param {Adjustments} page */
  const show = (page) => {
    if (!cursor) shown.clear();
    for (const adjustment of page.adjustments) shown.set(adjustment.id, adjustment);
    next = page.next;
    byId("adjustments-scope").hidden = false;
    fill(byId("adjustments-scope"), page.shared ? "All replicas" : "This replica");
    showRows(...(shown.size > 0 ? [] : [next ? "None among those seen so far." : "None are in force."]));
  };
  /** @param {unknown} error */
  const fail = (error) => {
    shown.clear();
    next = undefined;
    showRows(...describe(error));
  };
  rows.release();
  return feed.follow(() => request("adjustments", { contains, cursor, limit: String(PAGE) }), show, fail, !cursor);
}

/** @param {Child[]} message Takes the table's place. */
function showRows(...message) {
  rows.show([...shown], shown.size, nameCell, details);
  showTable("adjustments", ...message);
  byId("adjustments-pages").hidden = next === undefined;
  fill(byId("adjustments-count"), `${plural(shown.size, "adjustment")} so far`);
}

/** @param {Adjustment} adjustment */
function nameCell({ kind, domain, descriptor }) {
  const counters = kind === "block" ? undefined : link("counters", { domain, descriptor });
  return html("td", {}, ...subject(readable(descriptor), counters, domain));
}

/** @param {Adjustment} adjustment */
function details(adjustment) {
  const { kind, descriptor, text, reason, until } = adjustment;
  const end = button("End", () => confirmEnd(adjustment));
  end.ariaLabel = `End the ${kind} of ${readable(descriptor)}`;
  return [
    html("td", kind === "block" ? { class: "refused" } : {}, text, html("small", {}, html("bdi", {}, reason))),
    html("td", { "data-label": "Until" }, until === null ? "For ever" : time(until)),
    html("td", {}, end),
  ];
}

/**
 * @param {"good" | "warn" | "bad" | ""} tone
 * @param {Child[]} text
 */
function report(tone, ...text) {
  byId("adjust-result").className = tone && `notice ${tone}`;
  fill(byId("adjust-result"), ...text);
}
