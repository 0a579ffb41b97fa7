// Shows the view that the address names, and asks for the server's status once a second.

/** @import { RulePage, Status } from "./types.js" */
import { Failure, describe, hasToken, manageToken, request } from "./api.js";
import { showCounters } from "./counters.js";
import { byId, fill, html, refill } from "./dom.js";
import { showExplanation } from "./explain.js";
import { duration } from "./format.js";
import { History } from "./history.js";
import { showNotices, showOutage } from "./notices.js";
import { showFigures, showRefused } from "./overview.js";
import { current } from "./route.js";
import { refreshRules, showRules } from "./rules.js";

const POLL_MS = 1000;

/** @type {Map<string, (query: URLSearchParams) => Promise<void>>} */
const VIEWS = new Map([
  ["overview", showRefused],
  ["rules", showRules],
  ["explain", showExplanation],
  ["counters", showCounters],
]);

const past = new History();
let paused = false;
/** @type {string | undefined} Tells one load of the rules from another. */
let lastLoad;

function currentView() {
  const { view } = current();
  return VIEWS.has(view) ? view : "overview";
}

function showView() {
  const view = currentView();
  for (const name of VIEWS.keys()) byId(`${name}-view`).hidden = name !== view;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === `#${view}` ? "page" : null;
    if (tab.ariaCurrent) document.title = `${tab.textContent} · Sluicegate`;
  }
  byId("forget-token").hidden = !hasToken();
  VIEWS.get(view)?.(current().query);
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showLink(text, tone) {
  byId("link").className = `pill ${tone}`;
  refill(byId("link"), text);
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
  showLink("Live", "good");
  showNotices(status);
  showFigures(status, past);
  fill(byId("about"), `Sluicegate ${status.version} · up for ${duration(status.uptime_seconds)}`);
  if (currentView() === "overview" && status.access !== "closed" && !document.hidden) await showRefused();
  const load = `${status.rules.since} ${status.rules.loads}`;
  if (load === lastLoad) return;
  await suggestDomains();
  if (currentView() === "rules") await refreshRules(current().query);
  lastLoad = load;
}

async function poll() {
  try {
    /** @type {Status} */
    const status = await request("status");
    // A pause holds the picture, not the history.
    past.add(status);
    if (!paused) await showStatus(status);
  } catch (error) {
    const locked = error instanceof Failure && (error.status === 401 || error.status === 403);
    showLink(locked ? "Locked" : "Offline", "bad");
    showOutage(describe(error));
  }
  setTimeout(poll, POLL_MS);
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  fill(byId("pause"), paused ? "Resume" : "Pause");
  showLink(paused ? "Paused" : "Connecting", paused ? "warn" : "");
});
addEventListener("hashchange", showView);
manageToken(showView);
showView();
poll();
