// The metadata tree, one node at a time.

import { get } from "./api.js";
import { block } from "./content.js";
import { badge, bytes, card, count, fill, h, muted, route, visible } from "./dom.js";

export function treePage({ main, name = "/" }) {
  const names = name.split("/").filter(Boolean);
  const path = `/${names.join("/")}`;
  const to = (parts, label) =>
    h("a", { href: route("tree", `/${parts.join("/")}`) }, visible(label));
  const typed = h("input.path", {
    name: "path",
    value: path,
    ariaLabel: "Path",
    spellcheck: false,
  });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = route("tree", typed.value.trim() || "/");
  }
  const crumbs = names.map((each, at) => [muted(" / "), to(names.slice(0, at + 1), each)]);
  const content = h(".row.split");
  main.append(
    h("h1", to([], "Tree"), crumbs),
    h("form.toolbar", { onsubmit }, typed, h("button", "Go")),
    content,
  );
  return async () => {
    const node = await get("tree", { path });
    const rest = node.child_count - node.children.length;
    const children = node.children.map((each) => to([...names, each], each));
    fill(
      content,
      card(
        ["Children ", muted(count(node.child_count))],
        children.length ? h(".children", children) : h("p.empty", "None."),
        rest > 0 && h("p.empty", `And ${count(rest)} more, whose paths you can type.`),
      ),
      card(
        [
          "Data ",
          badge(`version ${node.version}`),
          node.is_ephemeral && badge("ephemeral", "accent"),
        ],
        node.data ? h(".body", block(node.data)) : h("p.empty", "None."),
        node.is_cut && h("p.empty", `This is the start of ${bytes(node.size)}.`),
      ),
    );
  };
}
