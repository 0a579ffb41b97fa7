// The address's fragment holds the view and its query, such as #counters?domain=api, so any result can be linked to.
// Following a link only ever reads.

/**
 * @param {string} view
 * @param {Record<string, string>} query
 */
export function link(view, query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return text ? `#${view}?${text}` : `#${view}`;
}

/**
 * @param {string} domain
 * @param {string} path
 */
export function ruleLink(domain, path) {
  return link("rules", { domain, path });
}

/**
 * Goes to a link, and shows it afresh even if it is the current one.
 * @param {string} href
 */
export function go(href) {
  if (location.hash === href) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = href;
}

export function current() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { view, query: new URLSearchParams(query.join("?")) };
}

/** @param {HTMLFormElement} form */
function fields(form) {
  return [...form.querySelectorAll("input"), ...form.querySelectorAll("textarea"), ...form.querySelectorAll("select")];
}

/**
 * Makes a form go to a view, with its fields as the query.
 * @param {HTMLFormElement} form
 * @param {string} view
 */
export function submitTo(form, view) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    go(link(view, Object.fromEntries(fields(form).map((field) => [field.name, field.value.trim()]))));
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {URLSearchParams} query
 */
export function fillForm(form, query) {
  for (const field of fields(form)) field.value = query.get(field.name) ?? ("defaultValue" in field ? field.defaultValue : "");
}
