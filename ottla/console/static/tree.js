// The metadata tree, one node at a time.

import { get } from "./api.js";
import { block } from "./content.js";
import { badge, card, count, fill, h, muted, route, visible } from "./dom.js";

export function treePage(main, _, path = "/") {
  const names = path.split("/").filter(Boolean);
  const to = (parts, label) =>
    h("a", { href: route("tree", `/${parts.join("/")}`) }, visible(label));
  return async () => {
    const node = await get("tree", { path });
    const rest = node.child_count - node.children.length;
    fill(
      main,
      h(
        "h1",
        to([], "Tree"),
        names.map((name, at) => [muted(" / "), to(names.slice(0, at + 1), name)]),
      ),
      h(
        ".row.split",
        card(
          ["Children ", muted(count(node.child_count))],
          node.child_count
            ? h(
                ".children",
                node.children.map((name) => to([...names, name], name)),
              )
            : h("p.empty", "None."),
          rest > 0 && h("p.empty", `And ${count(rest)} more.`),
        ),
        card(
          [
            "Data ",
            badge(`version ${node.version}`),
            node.is_ephemeral && badge("ephemeral", "accent"),
          ],
          node.data ? h(".body", block(node.data)) : h("p.empty", "None."),
        ),
      ),
    );
  };
}
