// The rule tree, a page at a time, and how the last load went.

/** @import { Level, Loading, Problem, RulePage, RuleRow } from "./types.js" */
import { describe, request } from "./api.js";
import { byId, code, facts, fill, html, refill, showTable, typed } from "./dom.js";
import { Feed } from "./feed.js";
import { count, plural, time } from "./format.js";
import { current, fillForm, go, link, submitTo } from "./route.js";

const PAGE = 100;

const form = typed("rules-form", HTMLFormElement);
const feed = new Feed(byId("rules-region"));
submitTo(form, "rules");

/** @param {URLSearchParams} query */
function read(query) {
  return { search: query.get("search") ?? "", offset: Number(query.get("offset")) || 0 };
}

for (const [id, step] of Object.entries({ "tree-previous": -PAGE, "tree-next": PAGE })) {
  byId(id).addEventListener("click", () => {
    if (byId(id).ariaDisabled === "true") return;
    const { search, offset } = read(current().query);
    go(link("rules", { search, offset: String(Math.max(0, offset + step)) }));
    form.scrollIntoView({ block: "nearest" });
  });
}

/** @param {URLSearchParams} query */
export function showRules(query) {
  fillForm(form, query);
  const { search, offset } = read(query);
  const [domain, path] = [query.get("domain") ?? "", query.get("path") ?? ""];
  byId("tree-one").hidden = !path;
  /** @param {RulePage} page */
  const show = ({ loading, found, rules }) => {
    showLoading(loading);
    refill(byId("tree-rows"), ...rules.flatMap((rule, i) => rows(rule, rules[i - 1])));
    showTable("tree", ...(rules.length > 0 ? [] : [loading.rules > 0 ? "No rule matches." : "There are no rules."]));
    byId("tree-pages").hidden = found <= PAGE && offset === 0;
    const range = rules.length > 0 ? `${count(offset + 1)}–${count(offset + rules.length)}` : "None";
    refill(byId("tree-range"), `${range} of ${count(found)}`);
    // A button that is really disabled would lose the focus.
    byId("tree-previous").ariaDisabled = String(offset === 0);
    byId("tree-next").ariaDisabled = String(offset + PAGE >= found);
  };
  const ask = () => request("rules", { search, domain, path, offset: String(offset), limit: String(PAGE) });
  return feed.follow(ask, show, (error) => showTable("tree", ...describe(error)));
}

/** @param {Loading} loading */
function showLoading(loading) {
  const last = loading.last_load;
  const [result, tone] = !last ? ["Waiting", "warn"] : last.succeeded ? ["In force", "good"] : ["Refused", "bad"];
  byId("load-result").className = `pill ${tone}`;
  fill(byId("load-result"), result);

  const size = `${plural(loading.rules, "rule")} in ${plural(loading.domains, "domain")}`;
  /** @type {[string, Node | string][]} */
  const pairs = [["Source", code(loading.source)]];
  if (loading.overlay) pairs.push(["Overlay", code(loading.overlay)]);
  pairs.push(["In force", loading.in_force_since ? `${size}, since ${time(loading.in_force_since)}` : "Nothing yet"]);
  if (last && !last.succeeded) pairs.push(["Refused", time(last.at)]);
  pairs.push(["Loads", `${count(loading.loads_succeeded)} took effect, ${count(loading.loads_failed)} refused`]);
  refill(byId("load-facts"), ...facts(pairs));

  const { problems, unlisted } = last ?? { problems: [], unlisted: 0 };
  byId("load-problems").hidden = problems.length === 0;
  const more = unlisted > 0 && html("li", {}, `And ${count(unlisted)} more.`);
  refill(byId("load-problems"), ...problems.map(problem), more);
}

/** @param {Problem} problem */
function problem({ severity, file, line, message }) {
  const [word, tone] = severity === "error" ? ["Error", "bad"] : ["Warning", "warn"];
  const kind = html("strong", { class: tone }, word);
  return html("li", {}, kind, " ", code(line === null ? file : `${file}:${line}`), html("div", {}, message));
}

/**
 * A rule's row, after those of its domain and of the levels above it that the rule before has not shown.
 * @param {RuleRow} rule
 * @param {RuleRow | undefined} before
 */
function rows(rule, before) {
  const sameDomain = before?.domain === rule.domain;
  const differsAt = sameDomain ? rule.levels.findIndex(({ text }, depth) => text !== before.levels[depth]?.text) : 0;
  const last = rule.levels.length - 1;
  const heading = html("tr", { class: "domain" }, html("td", { colspan: "4" }, "Domain ", code(rule.domain)));
  const levels = rule.levels.map((level, depth) => {
    const cells = depth === last ? ruleCells(rule, level) : [html("td", { colspan: "4" }, ...levelName(level))];
    const row = html("tr", {}, ...cells);
    row.classList.toggle("branch", depth < last);
    row.classList.toggle("nested", depth > 0);
    row.style.setProperty("--depth", String(depth));
    return row;
  });
  return [...(sameDomain ? [] : [heading]), ...levels.slice(differsAt < 0 ? last : differsAt)];
}

/** @param {Level} level */
function levelName({ text, source, share_threshold, sensitive, ipv4_prefix, ipv6_prefix }) {
  const tags = [
    share_threshold && "share_threshold",
    sensitive && "sensitive",
    ipv4_prefix !== null && `IPv4 /${ipv4_prefix}`,
    ipv6_prefix !== null && `IPv6 /${ipv6_prefix}`,
  ];
  return [code(text, { title: source }), ...tags.map((tag) => tag && html("span", { class: "tag" }, tag))];
}

/**
 * @param {RuleRow} rule
 * @param {Level} level
 */
function ruleCells(rule, level) {
  const { allowed, refused, shadowed } = rule.calls;
  const name = html(
    "td",
    {},
    ...levelName(level),
    rule.shadow_mode && html("span", { class: "tag warn" }, "shadow"),
    rule.quota_mode && html("span", { class: "tag" }, "quota"),
  );
  const limits = html(
    "td",
    {},
    rule.exempt ? "Exempt: lifts every limit of the call" : rule.unlimited && "Unlimited",
    ...rule.limits.map(({ text }) => html("div", {}, text)),
    rule.replaces.length > 0 && html("small", {}, `Replaces ${rule.replaces.join(", ")}`),
  );
  const wouldRefuse = shadowed > 0 && html("small", { class: "shadowed" }, `${count(shadowed)} shadowed`);
  const tone = refused > 0 ? "refused" : "";
  return [
    name,
    limits,
    html("td", { class: "number", "data-label": "Allowed" }, count(allowed + shadowed), wouldRefuse),
    html("td", { class: `number ${tone}`, "data-label": "Refused" }, count(refused)),
  ];
}
