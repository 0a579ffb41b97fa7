// Builds the page. A string always becomes a text node, and so is never read as markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {Element} E
 * @param {E} node
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
function dress(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  fill(node, ...children);
  return node;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces a node's children, leaving out those that are null or false.
 * @param {Element} node
 * @param {Child[]} children
 */
export function fill(node, ...children) {
  node.replaceChildren(...children.filter((child) => child !== null && child !== false));
}

/**
 * As `fill`, unless the text would be the same. That keeps the focus, and a screen reader quiet.
 * @param {Element} node
 * @param {Child[]} children
 */
export function refill(node, ...children) {
  const draft = html("div", {}, ...children);
  if (draft.textContent !== node.textContent) fill(node, ...draft.childNodes);
}

/** @param {string} id */
export function byId(id) {
  return typed(id, HTMLElement);
}

/**
 * @template {HTMLElement} E
 * @param {string} id
 * @param {new () => E} kind
 */
export function typed(id, kind) {
  const node = document.getElementById(id);
  if (!(node instanceof kind)) throw new Error(`the page has no ${kind.name} called ${id}`);
  return node;
}

/**
 * Text that breaks after a comma rather than inside a value.
 * @param {string} text
 * @param {Record<string, string>} attributes
 */
export function code(text, attributes = {}) {
  return html("code", attributes, ...text.split(/(?<=,)/).flatMap((part) => [part, html("wbr")]));
}

/**
 * @param {string} label
 * @param {() => void} action
 */
export function button(label, action) {
  const node = html("button", { type: "button" }, label);
  node.addEventListener("click", action);
  return node;
}

/**
 * A descriptor or a rule's path, cut to two lines, above its domain.
 * @param {string} text
 * @param {string} domain
 * @param {string} [href]
 */
export function subject(text, domain, href) {
  const name = code(text, { class: "clamped", title: text });
  return [href ? html("a", { href }, name) : name, html("small", {}, domain)];
}

/**
 * The terms and descriptions of a `<dl>`.
 * @param {[string, ...Child[]][]} pairs
 */
export function facts(pairs) {
  return pairs.flatMap(([term, ...description]) => [html("dt", {}, term), html("dd", {}, ...description)]);
}

/**
 * Shows a table, or a message in its place.
 * @param {string} id The table's. The message's is that and "-message".
 * @param {Child[]} message
 */
export function showTable(id, ...message) {
  byId(id).hidden = message.length > 0;
  refill(byId(`${id}-message`), ...message);
}

/** A table's body that changes every second. Its links stay where they are while somebody is about to follow one. */
export class LiveRows {
  /** @type {Map<string, HTMLTableRowElement>} */
  #rows = new Map();
  #body;

  /** @param {HTMLElement} body */
  constructor(body) {
    this.#body = body;
  }

  clear() {
    this.#rows.clear();
    fill(this.#body);
  }

  /**
   * @template T
   * @param {[string, T][]} ranked Every item by its key, in order.
   * @param {number} count How many to show.
   * @param {(item: T) => HTMLElement} name Makes a row's first cell, once.
   * @param {(item: T) => HTMLElement[]} figures Makes its other cells.
   */
  show(ranked, count, name, figures) {
    const pointedAt = matchMedia("(hover: hover)").matches && this.#body.matches(":hover");
    if (!pointedAt && !this.#body.matches(":focus-within")) {
      const rows = ranked.slice(0, count).map(([key, item]) => this.#rows.get(key) ?? html("tr", {}, name(item)));
      this.#rows = new Map(rows.map((row, i) => [ranked[i][0], row]));
      if (rows.length !== this.#body.children.length || rows.some((row, i) => row !== this.#body.children[i])) {
        fill(this.#body, ...rows);
      }
    }
    for (const [key, item] of ranked) {
      const row = this.#rows.get(key);
      while (row && row.cells.length > 1) row.deleteCell(-1);
      row?.append(...figures(item));
    }
  }
}
