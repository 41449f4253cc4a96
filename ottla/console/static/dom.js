// Builds the page. A string only ever becomes a text node, so nothing from a user is markup.

const MAX_ROWS = 1000;

export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(element, content.shift());
  element.append(...shown(content));
  return element;
}

const shown = (content) => content.flat(3).filter((each) => each != null && each !== false);

// Leaves alone what has not changed, so that a selection or the focus survives a refresh.
export function fill(parent, ...content) {
  patch(parent, h("", ...content));
}

function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const current = old.childNodes[index];
    if (!current) old.append(node);
    else if (current.isEqualNode(node)) return;
    else if (current.cloneNode().isEqualNode(node.cloneNode())) patch(current, node);
    else current.replaceWith(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

export const route = (page, name) => `#/${page}/${encodeURIComponent(name.toWellFormed())}`;
export const link = (page, name) => h("a", { href: route(page, name) }, visible(name));
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const muted = (text) => h("span.muted", text);
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const stat = (label, value, tone = "plain") =>
  h(`.stat.${tone}`, h(".value", value), h(".label", label));

// A heading that ends in > is that of a column of numbers.
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return h("p.empty", ifEmpty);
  const kinds = headings.map((heading) => (heading.endsWith(">") ? ".number" : ""));
  const head = headings.map((heading, at) => h(`th${kinds[at]}`, heading.replace(">", "")));
  const body = rows.slice(0, MAX_ROWS).map((cells) =>
    h(
      "tr",
      cells.map((cell, at) => h(`td${kinds[at]}`, [cell ?? muted("–")])),
    ),
  );
  const rest = rows.length - body.length;
  return [
    h(".scroll", h("table", h("thead", h("tr", head)), h("tbody", body))),
    rest > 0 && h("p.empty", `And ${count(rest)} more.`),
  ];
}

// Characters that are invisible, or that reorder their neighbours, are spelled out.
export const visible = (text) =>
  text.replace(
    /[^\P{Cc}\n\t]|[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

export const count = (value) => value?.toLocaleString("en");
export const compact = (value) =>
  value?.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

export function bytes(size) {
  if (size == null) return null;
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  const figure = Number((size / 1024 ** power).toFixed(power ? 1 : 0));
  return `${figure} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds == null) return null;
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, length] = units.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(seconds / length)} ${unit}`;
}
