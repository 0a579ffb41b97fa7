// Shows the view that the address names, asks for the server's status once a second, and says if that fails.

/** @import { RulePage, Status } from "./types.js" */
import { showAdjustments } from "./adjustments.js";
import { Failure, describe, hasToken, manageToken, request } from "./api.js";
import { showCounters } from "./counters.js";
import { byId, fill, html, refill } from "./dom.js";
import { showExplanation } from "./explain.js";
import { LATE_MS, tickFeeds } from "./feed.js";
import { duration } from "./format.js";
import { History } from "./history.js";
import { showNotices, showOutage } from "./notices.js";
import { current } from "./route.js";
import { showRules } from "./rules.js";
import { showOverview, showOwnFigures } from "./scope.js";

const POLL_MS = 1000;
const TICK_MS = 250;

/** @type {Map<string, (query: URLSearchParams) => Promise<void>>} */
const VIEWS = new Map([
  ["overview", showOverview],
  ["rules", showRules],
  ["explain", showExplanation],
  ["counters", showCounters],
  ["adjustments", showAdjustments],
]);

const past = new History();
let paused = false;
/** @type {string | undefined} Tells one load of the rules from another. */
let lastLoad;
/** @type {number | undefined} When the last status came. */
let heardAt;
/** @type {"Locked" | "Offline" | undefined} Why the last request for one failed. */
let outage;

function currentView() {
  const { view } = current();
  return VIEWS.has(view) ? view : "overview";
}

function showView() {
  const view = currentView();
  // A question about the view that was left must not be answered in this one.
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const name of VIEWS.keys()) byId(`${name}-view`).hidden = name !== view;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === `#${view}` ? "page" : null;
    if (tab.ariaCurrent) document.title = `${tab.textContent} · Sluicegate`;
  }
  byId("forget-token").hidden = !hasToken();
  VIEWS.get(view)?.(current().query);
}

/** Says "Live" only while the server answers, and otherwise dims all that it has said. */
function showLink() {
  const silence = heardAt === undefined ? 0 : performance.now() - heardAt;
  const fault = outage ?? (silence > POLL_MS + LATE_MS ? "No answer" : undefined);
  const [text, tone] = fault ? [fault, "bad"] : paused ? ["Paused", "warn"] : heardAt ? ["Live", "good"] : ["Connecting", ""];
  byId("link").className = `pill ${tone}`;
  refill(byId("link"), text);
  refill(byId("silence"), fault !== undefined && heardAt !== undefined && `Last heard ${duration(silence / 1000)} ago`);
  document.body.classList.toggle("offline", fault !== undefined);
}

/** Offers the domains in the forms. If there is only one, it need not be typed. */
async function suggestDomains() {
  /** @type {RulePage} */
  const { domains } = await request("rules", { limit: "1" });
  fill(byId("domains"), ...domains.map((value) => html("option", { value })));
  for (const field of document.querySelectorAll("input")) {
    if (field.name !== "domain" || !field.required) continue;
    field.defaultValue = domains.length === 1 ? domains[0] : "";
    if (field !== document.activeElement) field.value ||= field.defaultValue;
  }
}

/** @param {Status} status */
async function showStatus(status) {
  showNotices(status);
  showOwnFigures(status, past);
  fill(byId("about"), `Sluicegate ${status.version} · up for ${duration(status.uptime_seconds)}`);
  const load = `${status.rules.since} ${status.rules.loads}`;
  if (load === lastLoad) return;
  await suggestDomains();
  lastLoad = load;
}

async function poll() {
  try {
    /** @type {Status} */
    const status = await request("status");
    [heardAt, outage] = [performance.now(), undefined];
    // A pause holds the picture, not the history.
    past.add(status);
    if (!paused) await showStatus(status);
  } catch (error) {
    const locked = error instanceof Failure && (error.status === 401 || error.status === 403);
    outage = locked ? "Locked" : "Offline";
    showOutage(describe(error));
  }
  showLink();
  setTimeout(poll, POLL_MS);
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  fill(byId("pause"), paused ? "Resume" : "Pause");
  showLink();
});
addEventListener("hashchange", showView);
manageToken(showView);
showView();
poll();
setInterval(() => {
  showLink();
  tickFeeds(paused);
}, TICK_MS);
