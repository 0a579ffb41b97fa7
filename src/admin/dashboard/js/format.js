// Numbers and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

export const NOTHING = "–";

/** @param {number | null} value */
export function count(value) {
  return value === null ? NOTHING : WHOLE.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function rate(value) {
  return SHORT.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));
}

/** @param {number} share From 0 to 1. */
export function percent(share) {
  return `${rate(share * 100)}%`;
}

/** @param {number} value */
export function micros(value) {
  if (value >= 999_500) return `${SHORT.format(value / 1e6)} s`;
  return value >= 999.5 ? `${SHORT.format(value / 1e3)} ms` : `${rate(value)} µs`;
}

/**
 * The two largest units, such as "3h 12m".
 * @param {number} seconds
 */
export function duration(seconds) {
  const parts = [seconds / 86_400, (seconds / 3_600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = parts.findIndex((part) => part > 0);
  const shown = parts.flatMap((part, i) => (part > 0 && i <= first + 1 ? [`${part}${"dhms"[i]}`] : []));
  return shown.join(" ") || "0s";
}

/** @param {string} timestamp */
export function time(timestamp) {
  return TIME.format(new Date(timestamp));
}
