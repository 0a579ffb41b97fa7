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
 * As `fill`, but keeps each child that would be the same. That keeps the focus, and a screen reader quiet.
 * @param {Element} node
 * @param {Child[]} children
 */
export function refill(node, ...children) {
  const kept = [...node.childNodes];
  const fresh = children.filter((child) => child !== null && child !== false);
  for (const [i, child] of fresh.map((it) => (typeof it === "string" ? new Text(it) : it)).entries()) {
    if (i >= kept.length) node.append(child);
    else if (!kept[i].isEqualNode(child)) kept[i].replaceWith(child);
  }
  for (const surplus of kept.slice(fresh.length)) surplus.remove();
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
 * Text that breaks after a comma rather than inside a value, and whose entries keep their order in any script.
 * @param {string} text
 * @param {Record<string, string>} attributes
 */
export function code(text, attributes = {}) {
  const parts = text.split(/(?<=,)/).flatMap((part) => [html("bdi", { dir: "ltr" }, part), html("wbr")]);
  return html("code", attributes, ...parts);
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
  #released = false;

  /** @param {HTMLElement} body */
  constructor(body) {
    this.#body = body;
  }

  clear() {
    this.#rows.clear();
    fill(this.#body);
  }

  /** Lets the rows change once, wherever the pointer is, because the reader has asked for others. */
  release() {
    this.#released = true;
  }

  /**
   * @template T
   * @param {[string, T][]} ranked Every item by its key, in order.
   * @param {number} count How many to show.
   * @param {(item: T) => HTMLElement} name Makes a row's first cell.
   * @param {(item: T) => HTMLElement[]} figures Makes its other cells.
   */
  show(ranked, count, name, figures) {
    const pointedAt = matchMedia("(hover: hover)").matches && this.#body.matches(":hover");
    if (this.#released || (!pointedAt && !this.#body.matches(":focus-within"))) {
      this.#released = false;
      const rows = ranked.slice(0, count).map(([key]) => this.#rows.get(key) ?? html("tr"));
      this.#rows = new Map(rows.map((row, i) => [ranked[i][0], row]));
      if (rows.length !== this.#body.children.length || rows.some((row, i) => row !== this.#body.children[i])) {
        fill(this.#body, ...rows);
      }
    }
    const items = new Map(ranked);
    for (const [key, row] of this.#rows) {
      const item = items.get(key);
      row.classList.toggle("gone", item === undefined);
      if (item !== undefined) refill(row, name(item), ...figures(item));
    }
  }
}
