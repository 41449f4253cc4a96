// The message browser: newest first, with search and live tail.

import { get } from "./api.js";
import { topicHeading } from "./cluster.js";
import { inBrief, inFull } from "./content.js";
import { bytes, card, count, h, muted } from "./dom.js";

const MAX_TAILED_ROWS = 500;
const ENOUGH = 20;
const PAGES_PER_SEARCH = 20;
const cursor = (offsets) =>
  Object.entries(offsets)
    .map((pair) => pair.join(":"))
    .join();

function time(timestamp) {
  const date = new Date(timestamp);
  return timestamp < 0 || isNaN(date) ? "–" : date.toISOString().replace("T", " ").slice(0, -1);
}

function row(record) {
  const cells = [
    time(record.timestamp),
    record.partition,
    record.offset,
    inBrief(record.key),
    inBrief(record.value),
  ];
  const details = h(
    "details.record",
    h(
      "summary",
      cells.map((cell) => h("span", [cell])),
    ),
  );
  const part = (title, content) => [
    h("h3", title, content && muted(` ${bytes(content.size)}`)),
    inFull(content),
  ];
  const open = () => {
    const headers = record.headers.map(([name, value]) => [
      h("span.name", inBrief(name)),
      ": ",
      inBrief(value),
      "\n",
    ]);
    const title = h("h3", "Headers ", muted(record.header_count));
    details.append(
      h(
        ".body",
        record.key && part("Key", record.key),
        part("Value", record.value),
        headers.length > 0 && [title, h("pre", headers)],
      ),
    );
  };
  details.addEventListener("toggle", open, { once: true });
  return details;
}

export function recordsPage(main, _, topic, refreshNow) {
  const text = h("input", {
    type: "search",
    placeholder: "Search keys, values and headers",
    ariaLabel: "Search",
  });
  const partition = h("input.short", { type: "number", min: 0, placeholder: "all" });
  const until = h("input", { type: "datetime-local", step: 1 });
  const live = h("input", { type: "checkbox", name: "live" });
  const more = h("button", { hidden: true }, "Older");
  const [list, status] = [h(".records"), muted("")];
  let search = null;
  let wantsOlder = true;

  function restart(event) {
    event.preventDefault();
    [search, wantsOlder] = [null, true];
    refreshNow();
  }

  async function loadOlder() {
    const end = until.value && Math.max(Date.parse(`${until.value}Z`), 0);
    const own = (search ??= {
      query: { topic, text: text.value, partition: partition.value },
      searched: 0,
    });
    for (let pages = 0, found = 0; pages < PAGES_PER_SEARCH && found < ENOUGH; pages++) {
      const page = await get("records", {
        ...own.query,
        ...(own.older ? { before: cursor(own.older) } : { until: end }),
      });
      if (own !== search || !main.isConnected) return;
      if (!own.older) list.replaceChildren();
      list.append(...page.records.map(row));
      found += page.records.length;
      Object.assign(own, {
        older: page.older,
        newer: own.newer ?? page.newer,
        searched: own.searched + page.searched,
      });
      more.hidden = !cursor(page.older);
      status.textContent = [
        `${count(list.children.length)} shown, from ${count(own.searched)} offsets.`,
        more.hidden ? "There is nothing older." : "",
        page.unavailable.length
          ? `Partitions without a leader: ${page.unavailable.join(", ")}.`
          : "",
      ].join(" ");
      if (more.hidden) break;
    }
    wantsOlder = false;
  }

  async function loadNewer() {
    const own = search;
    const page = await get("records", { ...own.query, after: cursor(own.newer) });
    if (own !== search) return;
    own.newer = page.newer;
    if (page.skipped)
      list.prepend(h("p.gap", `${count(page.skipped)} offsets came too fast to show`));
    list.prepend(...page.records.map(row));
    while (list.children.length > MAX_TAILED_ROWS) {
      list.lastChild.remove();
      more.hidden = true;
    }
    status.textContent = "Following new records.";
  }

  more.onclick = () => {
    wantsOlder = true;
    refreshNow();
  };
  live.onchange = (event) => {
    until.disabled = live.checked;
    if (!live.checked) return void (status.textContent = "Paused.");
    until.value = "";
    restart(event);
  };
  const headings = ["Time (UTC)", "Partition", "Offset", "Key", "Value"].map((each) =>
    h("span", each),
  );
  main.append(
    ...topicHeading(topic, "records"),
    h(
      "form.toolbar",
      { onsubmit: restart },
      text,
      h("label", "Partition", partition),
      h("label", "Before (UTC)", until),
      h("button.primary", "Search"),
      h("label", live, "Live tail"),
    ),
    card(null, h(".scroll", h(".headings", headings), list), h(".footer", status, more)),
  );
  return async () => {
    if (wantsOlder) await loadOlder();
    else if (live.checked) await loadNewer();
  };
}
