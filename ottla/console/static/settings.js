// The settings of a topic or a group.

import { table, visible } from "./dom.js";

export const settingTable = (settings) =>
  table(
    ["Name", "Value", "Set for?"],
    (settings ?? [])
      .filter((each) => each.source !== "default")
      .map((each) => [each.name, each.value && visible(each.value), each.source]),
    settings ? "Every setting has its default." : "You may not see them.",
  );
