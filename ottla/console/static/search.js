// The form of a search. Its fields are named as the address and the server name them.

import { h, muted } from "./dom.js";

const PLACE = "time or offset";
const FILTERS = [
  ["key", "Key, exactly", "text, or 0x00ff"],
  ["header", "Header", "name=value"],
  ["field", "JSON field", "customer.id=42"],
  ["from", "From (UTC)", PLACE],
  ["before", "Before (UTC)", PLACE],
  ["partition", "Partition", "all"],
  ["offset", "Offset", "any"],
];
const NAMES = ["text", ...FILTERS.map(([name]) => name), "order", "uncommitted", "live"];

// The parameters of the address that make a search, without those that are empty.
export const searchIn = (parameters) =>
  Object.fromEntries(NAMES.map((name) => [name, parameters.get(name)]).filter(([, text]) => text));

export function searchForm(onSearch) {
  const input = (name, options) =>
    h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: false, ...options });
  const check = (name, label, onchange) =>
    h("label.check", input(name, { type: "checkbox", value: "1", onchange }), label);
  const submit = () => form.requestSubmit();
  const orders = [
    h("option", { value: "" }, "Newest first"),
    h("option", { value: "oldest" }, "Oldest first"),
  ];
  const used = h("span.badge.accent");
  const filters = h(
    "details.filters",
    h("summary", "Filters ", used),
    h(
      ".fields",
      FILTERS.map(([name, label, placeholder]) =>
        h(`label.${name}`, h("span", label), input(name, { placeholder })),
      ),
    ),
    h(
      ".options",
      check("uncommitted", "Also open and aborted transactions", submit),
      muted("A time is like 2026-01-31 12:00, or 15m for an age."),
    ),
  );
  const form = h(
    "form.search.card",
    { role: "search" },
    h(
      ".toolbar",
      input("text", {
        type: "search",
        placeholder: "Text in keys, values and headers",
        ariaLabel: "Text",
      }),
      h("select", { name: "order", ariaLabel: "Order", onchange: submit }, orders),
      h("button.primary", "Search"),
      check("live", "Live tail", submit),
    ),
    filters,
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const search = searchIn(new FormData(form));
    if (search.live) delete search.order;
    onSearch(search);
  };
  filters.open = matchMedia("(min-width: 701px)").matches;

  function show(search) {
    for (const name of NAMES) {
      const control = form.elements[name];
      if (control.type === "checkbox") control.checked = name in search;
      else control.value = search[name] ?? "";
    }
    form.elements.order.disabled = "live" in search;
    const inUse = [...FILTERS.map(([name]) => name), "uncommitted"].filter((name) => search[name]);
    Object.assign(used, { textContent: inUse.join(", "), hidden: !inUse.length });
  }
  return { form, show };
}
