// Asks before a counter is reset, and says what came of it.

/** @import { Counter, Counters } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { describe, request } from "./api.js";
import { readable } from "./descriptor.js";
import { byId, code, fill, html, typed } from "./dom.js";

const dialog = typed("reset-dialog", HTMLDialogElement);

/**
 * @param {Counter} counter
 * @param {() => void} done Called once the counter has been reset.
 */
export function confirmReset(counter, done) {
  const { descriptor, domain, limit, shared_by } = counter;
  fill(byId("reset-subject"), code(readable(descriptor)), html("small", {}, limit ? `${domain} · ${limit.text}` : domain));
  const sharers = ["All callers with ", code(readable(shared_by.join(","))), " share this counter. They all get"];
  fill(byId("reset-effect"), ...(shared_by.length > 0 ? sharers : ["The caller gets"]), " this limit back.");
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "reset" && reset(counter, done);
  dialog.showModal();
}

/**
 * @param {Counter} counter
 * @param {() => void} done
 */
async function reset({ key, descriptor, shared_by }, done) {
  const name = code(readable(descriptor));
  report("warn", html("strong", {}, "Resetting…"), " ", name);
  try {
    /** @type {Counters} */
    const { counters, still_spent = [] } = await request("counter", { key }, "DELETE");
    if (counters.length === 0) return report("bad", "This counter is not in use any more.");
    const sharers = shared_by.length > 0 && html("span", {}, ", for all with ", code(readable(shared_by.join(","))));
    const others = still_spent.map(({ limit }) => html("div", {}, `Another limit still refuses: ${limit?.text}.`));
    report(others.length > 0 ? "warn" : "good", html("strong", {}, "Reset"), " ", name, sharers, ...others);
    done();
  } catch (error) {
    report("bad", html("strong", {}, "The counter may not have been reset."), ...describe(error));
  }
}

/**
 * @param {"good" | "warn" | "bad" | ""} tone
 * @param {Child[]} text
 */
export function report(tone, ...text) {
  byId("reset-result").className = tone && `notice ${tone}`;
  fill(byId("reset-result"), ...text);
}
