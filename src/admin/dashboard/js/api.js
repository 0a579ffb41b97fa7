// Requests to the admin API, the token that they carry, and what to say when they fail.

import { button, byId, html, typed } from "./dom.js";

const TOKEN = "sluicegate-admin-token";
/** A look-up by fingerprint walks the whole store. */
const TIMEOUT_MS = 60_000;

export class Failure extends Error {
  /**
   * @param {number | null} status Null if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path Relative, so that the dashboard also works under a proxy's prefix.
 * @param {Record<string, string> | string[][]} query
 * @param {"GET" | "PUT" | "POST" | "DELETE"} method
 * @returns {Promise<any>}
 */
export async function request(path, query = {}, method = "GET") {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method,
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => Promise.reject(new Failure(null, "the server does not answer")));
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({ error: `the server answered ${response.status}` }));
  throw new Failure(response.status, body.error);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {() => void} changed Called when a token is entered. */
export function manageToken(changed) {
  const field = typed("token", HTMLInputElement);
  const dialog = typed("token-dialog", HTMLDialogElement);
  byId("token-form").addEventListener("submit", () => {
    sessionStorage.setItem(TOKEN, field.value.trim());
    changed();
  });
  byId("token-cancel").addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => (field.value = ""));
  byId("forget-token").addEventListener("click", () => {
    sessionStorage.removeItem(TOKEN);
    // Nothing that the token has shown may stay on the page.
    location.reload();
  });
}

/**
 * Says what went wrong, and offers the remedy if a token is one.
 * @param {unknown} error
 */
export function describe(error) {
  if (!(error instanceof Failure)) {
    reportError(error);
    return [html("p", { class: "bad" }, "The page could not read the server’s answer. Reload it.")];
  }
  if (error.status === 401) {
    const text = hasToken() ? "That is not this server’s token." : "This needs the admin token.";
    const enter = button("Enter token", () => typed("token-dialog", HTMLDialogElement).showModal());
    return [html("p", hasToken() ? { class: "bad" } : {}, text), enter];
  }
  const sentence = `${error.message.charAt(0).toUpperCase()}${error.message.slice(1)}.`;
  return [html("p", error.status === 403 ? {} : { class: "bad" }, sentence)];
}
