// How the rules treat a call.

/** @import { Explained } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { describe, request } from "./api.js";
import { readable } from "./descriptor.js";
import { byId, code, facts, html, refill, typed } from "./dom.js";
import { Feed } from "./feed.js";
import { fillForm, link, ruleLink, submitTo } from "./route.js";

const form = typed("explain-form", HTMLFormElement);
const feed = new Feed(byId("explanation-region"));
submitTo(form, "explain");

/** @param {URLSearchParams} query */
export function showExplanation(query) {
  fillForm(form, query);
  const domain = query.get("domain") ?? "";
  const lines = (query.get("descriptors") ?? "").split("\n").map((line) => line.trim());
  const descriptors = lines.filter((line) => line !== "").map((line) => ["descriptor", line]);
  /** @type {() => Promise<{descriptors: Explained[]}>} */
  const ask = () => descriptors.length > 0
    ? request("explain", [["domain", domain], ...descriptors])
    : Promise.resolve({ descriptors: [] });
  return feed.follow(
    ask,
    (answer) => refill(byId("explanation"), ...answer.descriptors.map((explained) => card(domain, explained))),
    (error) => refill(byId("explanation"), html("div", { class: "card message" }, ...describe(error))),
  );
}

/**
 * @param {string} domain
 * @param {Explained} explained
 */
function card(domain, { descriptor, steps, rule, miss, counters, notes }) {
  /** @type {[string, ...Child[]][]} */
  const pairs = [];
  for (const { entry, level, source } of steps) {
    pairs.push(["Entry", code(readable(entry)), " matches ", code(level), html("small", {}, source)]);
  }
  if (miss?.entry) pairs.push(["Entry", code(readable(miss.entry)), " matches nothing"]);
  if (miss) pairs.push(["Cause", html("bdi", {}, miss.cause)]);
  if (miss?.nearest) pairs.push(["Nearest", html("bdi", {}, miss.nearest)]);
  if (rule) pairs.push(["Rule", html("a", { href: ruleLink(domain, rule.path) }, code(rule.path))]);
  for (const { limit, key } of counters) pairs.push(["Limit", limit.text], ["Key", code(key)]);
  for (const note of notes) pairs.push(["Note", note]);
  if (counters.length > 0) {
    pairs.push(["Used", html("a", { href: link("counters", { domain, descriptor }) }, "Look up its counters")]);
  }
  const result = html("span", { class: rule ? "pill good" : "pill warn" }, rule ? "Matches" : "No rule");
  const header = html("header", {}, html("h2", {}, code(readable(descriptor))), result);
  return html("article", { class: "card" }, header, html("dl", { class: "facts" }, ...facts(pairs)));
}
