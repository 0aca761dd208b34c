// Building the page. Strings become text nodes, and nothing is ever parsed as markup.

/** `el("p.muted", {title: "…"}, child, …)`. Missing children are skipped, and lists are flattened. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) node[name] = value;
  return fill(node, rest);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const heading = (text) => el("h1", { tabIndex: -1 }, text);
export const card = (title, ...children) => el("section.card", el("h2", title), children);
export const number = (value, digits = 2) => (value == null ? "missing" : value.toFixed(digits));
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const words = (name) => capital(name.replaceAll("_", " "));
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const problem = (error) => el("p.problem", { role: "alert" }, capital(error.message));

/** A labelled value from 0 to 1. */
export function gauge(label, value, digits) {
  const level = el("span");
  level.style.width = `${100 * (value ?? 0)}%`;
  const track = el("span.track", { ariaHidden: "true" }, level);
  return el("div.gauge", el("span", label), track, el(value == null ? "span.muted" : "b", number(value, digits)));
}

/** Pairs of a name and a value, but for those with no value. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== "");
  return given.length > 0 && el("dl", given.map(([name, value]) => [el("dt", words(name)), el("dd.text", value)]));
}
