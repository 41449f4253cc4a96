// Builds the page. A string only ever becomes a text node, so nothing from a user is markup.

const MAX_ROWS = 1000;

export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(element, content.shift());
  for (const each of shown(content)) element.append(each);
  return element;
}

const shown = (content) => content.flat(3).filter((each) => each != null && each !== false);

// Leaves alone what has not changed, so that a selection survives a refresh, and keeps the focus
// on the same link or button if that has moved. A node that is kept also keeps its handlers.
export function fill(parent, ...content) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const identity = focused && identityOf(focused);
  const alike = () => [...parent.querySelectorAll("a, button, pre")].filter(isFocused);
  const isFocused = (each) => identityOf(each) === identity;
  const rank = focused ? alike().indexOf(focused) : -1;
  patch(parent, h("", ...content));
  if (rank >= 0) (alike()[rank] ?? alike()[0])?.focus({ preventScroll: true });
}

const identityOf = (element) =>
  `${element.tagName} ${element.getAttribute("href") ?? element.dataset.label ?? ""}`;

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

export function route(page, name, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const parameters = String(new URLSearchParams(given)).replaceAll("%3A", ":");
  const path = name == null ? "" : `/${encodeURIComponent(name.toWellFormed())}`;
  return `#/${page}${path}${parameters && "?"}${parameters}`;
}

export const recordsRoute = (topic, query) => route("records", topic, query);
export const link = (page, name) => h("a", { href: route(page, name) }, visible(name));
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const muted = (text) => h("span.muted", text);
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const notice = (...content) => h("p.notice", content);
export const heading = (title, tools) => h(".heading", h("h1", title), h(".tools", tools));

// The label tells `fill` one button from another, though a count in it may change.
export function button(label, onclick) {
  const element = h("button", { type: "button", onclick }, label);
  element.dataset.label = label.replace(/[\d,]/g, "");
  return element;
}

// A command that works as it stands, once a secured broker's client settings are named.
export function hint({ address, user }, command) {
  const brokers = address.startsWith("[") ? `'${address}'` : address;
  return h("code.hint", `${command} -b ${brokers}${user ? " --command-config FILE" : ""}`);
}

export const stat = (label, value, tone = "plain") =>
  h(`.stat.${tone}`, h(".value", value), h(".label", label));

// A heading with > is that of a column of numbers, and one with ? is left out on a phone.
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return h("p.empty", ifEmpty);
  const kind = (text) =>
    `${text.includes(">") ? ".number" : ""}${text.includes("?") ? ".wide" : ""}`;
  const kinds = headings.map(kind);
  const head = headings.map((text, at) => h(`th${kinds[at]}`, text.replace(/[>?]/g, "")));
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
