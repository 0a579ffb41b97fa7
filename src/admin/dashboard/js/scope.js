// Chooses whose figures the overview has: all replicas' if they can be had, and otherwise this one's.

/** @import { Fleet, Status } from "./types.js" */
/** @import { History } from "./history.js" */
import { request } from "./api.js";
import { byId, refill } from "./dom.js";
import { Feed } from "./feed.js";
import { plural } from "./format.js";
import { FleetHistory } from "./history.js";
import { showFigures } from "./overview.js";
import { followRefused } from "./refused.js";

const feed = new Feed(byId("overview-view"));
const fleetHistory = new FleetHistory();
/** @type {{status: Status, history: History} | undefined} */
let own;
/** @type {Fleet | undefined} Set while the overview shows it. */
let fleet;
let wantsFleet = true;
/** @type {string | undefined} Why the sums could not be read. */
let failure;

/** @param {URLSearchParams} query */
export function showOverview(query) {
  wantsFleet = query.get("scope") !== "replica";
  if (!wantsFleet) fleet = undefined;
  followRefused(fleet ? "fleet" : "replica");
  /** @type {() => Promise<Fleet | undefined>} */
  const ask = async () => (wantsFleet && obstacle() === undefined ? request("fleet") : undefined);
  return feed.follow(ask, (answer) => take(answer, undefined), (error) => take(undefined, String(error)));
}

/**
 * @param {Status} status
 * @param {History} history
 */
export function showOwnFigures(status, history) {
  own = { status, history };
  show();
}

/** Why the sums are not asked for. */
function obstacle() {
  if (!own?.status.store.shared) return "";
  if (own.status.access === "closed") return "The sums over all replicas need an ADMIN_TOKEN on the server.";
  return own.status.store.connected ? undefined : "The sums over all replicas need Redis.";
}

/**
 * @param {Fleet | undefined} answer
 * @param {string | undefined} cause
 */
function take(answer, cause) {
  const before = fleet;
  [fleet, failure] = [answer?.replicas ? answer : undefined, cause];
  if (fleet && own) fleetHistory.add(fleet, own.status.latency_bounds_micros);
  if (Boolean(fleet) !== Boolean(before)) followRefused(fleet ? "fleet" : "replica");
  show();
}

function show() {
  if (!own) return;
  const { status, history } = own;
  byId("scope").hidden = !status.store.shared;
  byId("scope-fleet").ariaCurrent = wantsFleet ? "true" : null;
  byId("scope-replica").ariaCurrent = wantsFleet ? null : "true";
  const alone = `Every figure here is from ${status.replica ? `the replica ${status.replica}` : "this replica"} alone.`;
  const why = obstacle() ?? (failure ? `The sums over all replicas cannot be read. ${failure}` : "Asking the others…");
  const sum = `Every figure here is the sum over ${plural(fleet?.replicas ?? 0, "replica")} on this Redis.`;
  refill(byId("scope-note"), fleet ? sum : `${alone} ${wantsFleet ? why : ""}`);
  showFigures(fleet ?? status, fleet ? fleetHistory : history, status.store);
}
