// The record browser. The address holds the search and the open record, and the page follows it.

import { writeRecord } from "./actions.js";
import { button, card, fill, h, hint, recordsRoute, visible } from "./dom.js";
import { fetchRecord, recordRow } from "./record.js";
import { Results } from "./results.js";
import { searchForm, searchIn } from "./search.js";
import { topicHeading } from "./topics.js";
import { holdNotices, readHolds } from "./transactions.js";

const HOLDS_EVERY_MS = 2000;
const TAIL_EVERY_MS = 500;

export function recordsPage({ main, session, name: topic, parameters, refreshNow }) {
  const [holds, linked, list] = [h(".notices"), h(".linked"), h(".results")];
  let [search, results, openPlace, isLinkDue, holdsReadAt] = [null, null, null, false, 0];

  // This raises no event, so the caller makes the page match.
  function go(query) {
    const address = recordsRoute(topic, query);
    if (address !== location.hash) history.pushState(null, "", address);
  }

  const { form, show } = searchForm((wanted) => {
    go(wanted);
    restart(wanted, null);
  });

  const context = {
    session,
    topic,
    ifEmpty: () => ["No records. Try ", hint(session, `echo hello | ottla produce ${topic}`)],
    onToggle(place, isOpen) {
      if (isOpen || place === openPlace)
        go({ ...search, record: (openPlace = isOpen ? place : null) });
      setTimeout(refreshNow);
    },
    onWritten: () => search.live || openPlace || restart(search, null),
  };

  function restart(wanted, place) {
    [search, openPlace, isLinkDue] = [wanted, place, Boolean(place)];
    context.uncommitted = search.uncommitted ?? "";
    results = new Results(search, { ...context }, refreshNow);
    show(search);
    linked.replaceChildren();
    list.replaceChildren(results.element);
    refreshNow();
  }

  function follow(parameters) {
    const [wanted, place] = [searchIn(parameters), parameters.get("record")];
    const isSame = JSON.stringify(wanted) === JSON.stringify(search);
    if (!isSame || (place && !results.row(place))) return restart(wanted, place);
    linked.replaceChildren();
    for (const row of list.querySelectorAll(".record[open]")) row.open = false;
    [openPlace, isLinkDue] = [place, Boolean(place)];
    refreshNow();
  }

  // The record of the address opens in its place, or above the list if the first page lacks it.
  async function openLinked() {
    const [place, own] = [openPlace, results];
    let row = results.row(place);
    if (!row) {
      const content = await fetchRecord(context, place).then(
        ({ brief }) => (row = recordRow(brief, { ...context })),
        (error) => h("p.problem", visible(error.message)),
      );
      if (own !== results || place !== openPlace) return;
      linked.replaceChildren(card("The linked record", content));
    }
    if (row) row.open = true;
    row?.scrollIntoView({
      block: row.getBoundingClientRect().top > innerHeight * 0.7 ? "start" : "nearest",
    });
  }

  const write = () => writeRecord(topic, () => search.live || form.requestSubmit());
  const tools = session.has_actions && button("Write a record…", write);
  main.append(...topicHeading(topic, "records", tools), form, holds, linked, list);
  follow(parameters);

  async function refresh() {
    const own = results;
    const isBusy = await own.advance();
    if (own !== results) return 0;
    if (isLinkDue) {
      isLinkDue = false;
      await openLinked();
    }
    if (!isBusy && Date.now() - holdsReadAt >= HOLDS_EVERY_MS) {
      holdsReadAt = Date.now();
      fill(holds, holdNotices(await readHolds(!search.uncommitted, { topic })));
    }
    return isBusy ? 0 : search.live ? TAIL_EVERY_MS : undefined;
  }
  return Object.assign(refresh, { follow });
}
