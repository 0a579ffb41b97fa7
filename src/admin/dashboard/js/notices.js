// What an operator should know whichever view is open.

/** @import { Status } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { byId, html, refill } from "./dom.js";

/**
 * @param {"bad" | "warn"} tone
 * @param {string} headline
 * @param {Child[]} detail
 */
function notice(tone, headline, ...detail) {
  return html("div", { class: `notice ${tone}` }, html("strong", {}, headline), " ", ...detail);
}

/** @param {Status} status */
export function showNotices({ store, rules, shadow_mode, counting }) {
  const mistakes = html("a", { href: "#rules" }, "See the mistakes");
  refill(
    byId("notices"),
    ...store.faults.map((fault) => notice("bad", "The store has a fault.", fault)),
    rules.since === null && notice("bad", "No rules have loaded yet.", "Calls get UNAVAILABLE until they do."),
    rules.last_load_failed && notice("warn", "The last change to the rules was refused.", mistakes),
    rules.connection_fault !== null && notice("warn", "The control plane is out of reach.", rules.connection_fault),
    shadow_mode && notice("warn", "SHADOW_MODE is on.", "Calls are counted, but none is refused."),
    !counting && notice("warn", "DISABLE_STATS is on.", "Limits apply, but there are no figures to show."),
  );
}

/** @param {HTMLElement[]} cause */
export function showOutage(cause) {
  const detail = cause.flatMap((part) => (part instanceof HTMLParagraphElement ? [...part.childNodes] : [part]));
  refill(byId("notices"), notice("bad", "There are no live figures.", ...detail));
}
