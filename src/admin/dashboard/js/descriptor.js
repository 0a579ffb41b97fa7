// Callers' descriptors, as people can read them. The server writes every byte that is not plain ASCII as %XX.

import { code, html } from "./dom.js";
import { ruleLink } from "./route.js";

/** A list shows so many characters from each end of a long descriptor. */
const HEAD = 56;
const TAIL = 32;

/** What cannot be seen, steers the text around it, or passes for an ordinary space. */
const DECEPTIVE = /[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffd]/u;

/**
 * Reads the escapes that hide nothing. The result still names the same descriptor.
 * @param {string} text
 */
export function readable(text) {
  const character = /%[CD][\dA-F]%[89AB][\dA-F]|%E[\dA-F](%[89AB][\dA-F]){2}|%F[0-4](%[89AB][\dA-F]){3}/g;
  return text
    .replace(character, decoded)
    .replace(/%[\dA-F]{2}|[\p{L}\p{M}]+/gu, (word) => (mixesLookAlikes(word) ? encodeURIComponent(word) : word))
    .replace(/(?<!%20|[=,]|^)%20(?!%20|[=,]|$)/g, " ");
}

/** @param {string} escaped One character's bytes. */
function decoded(escaped) {
  try {
    const character = decodeURIComponent(escaped);
    return DECEPTIVE.test(character) ? escaped : character;
  } catch {
    return escaped;
  }
}

/**
 * Whether a word has letters of two alphabets that can pass for each other, as a forged name has.
 * @param {string} word
 */
function mixesLookAlikes(word) {
  return [/\p{sc=Latin}/u, /\p{sc=Cyrillic}/u, /\p{sc=Greek}/u].filter((alphabet) => alphabet.test(word)).length > 1;
}

/**
 * Leaves out the middle of a long text, since keys tend to differ at their ends.
 * @param {string} text
 */
function shortened(text) {
  const characters = [...text];
  if (characters.length <= HEAD + TAIL) return text;
  return [...characters.slice(0, HEAD), "…", ...characters.slice(-TAIL)].join("");
}

/**
 * A descriptor or a rule's path, above a line of details.
 * @param {string} text
 * @param {string | undefined} href
 * @param {(Node | string)[]} details
 */
export function subject(text, href, ...details) {
  const name = code(shortened(text), { title: text });
  const line = details.flatMap((detail, i) => (i === 0 ? [detail] : [" · ", detail]));
  return [href ? html("a", { href }, name) : name, html("small", {}, ...line)];
}

/**
 * The details that say where a descriptor belongs: its domain, and a link to its rule if it has one.
 * @param {{domain: string, rule: string | null}} origin
 */
export function origin({ domain, rule }) {
  if (rule === null) return [domain];
  return [domain, html("a", { href: ruleLink(domain, rule), class: "rule", title: rule }, "Its rule")];
}
