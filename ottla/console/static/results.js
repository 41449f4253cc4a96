// The records that one search has found so far, and those that a live tail adds.

import { call, get } from "./api.js";
import { button, card, count, fill, h, muted, notice, visible } from "./dom.js";
import { headings, placeOf, recordRow } from "./record.js";

const ENOUGH = 50;
const MAX_TAILED_ROWS = 2000;

// Timestamps order the partitions against each other, and offsets the records within one.
function merged(records, isBackward) {
  const sign = isBackward ? -1 : 1;
  const queues = [...Map.groupBy(records, (each) => each.partition).values()];
  const ranked = queues.flatMap((queue) => {
    let rank = -Infinity;
    return queue.map((record) => [(rank = Math.max(rank, sign * record.timestamp)), record]);
  });
  return ranked.sort((a, b) => a[0] - b[0]).map(([, record]) => record);
}

export class Results {
  #records = [];
  #rows = new Map();
  #searched = 0;
  #wanted = ENOUGH;
  #problems = {};
  #stuck = [];
  #exportFailure = null;
  #page = null;
  #tail = null;
  #waiting = [];
  #isStopped = false;
  #isTrimmed = false;
  #isCutOff = false;
  #failure = null;
  #fresh = h(".records");
  #found = h(".records");
  #status = h(".status");
  #notices = h(".notices");
  #footer = h(".footer");

  // `wake` asks for a call of `advance`.
  constructor(search, context, wake) {
    const { live, ...query } = search;
    Object.assign(this, { context, wake, isLive: Boolean(live) });
    this.query = { ...query, topic: context.topic };
    this.isBackward = query.order !== "oldest";
    const lists = [headings(), this.#fresh, this.#found];
    this.element = card(null, this.#status, this.#notices, lists, this.#footer);
    this.#draw();
  }

  get isSearching() {
    const hasMore = !this.#page || this.#page.remaining > 0;
    return hasMore && !this.#isStopped && !this.#failure && this.#records.length < this.#wanted;
  }

  row(place) {
    return [...this.element.querySelectorAll(".record")].find(
      (each) => each.dataset.place === place,
    );
  }

  // Makes one request. Returns whether there is more to do at once.
  async advance() {
    this.#isCutOff = false;
    try {
      if (this.isSearching) await this.#search();
      if (this.isLive && this.#tail && this.#waiting.length < MAX_TAILED_ROWS) await this.#follow();
    } catch (error) {
      this.#isCutOff = true;
      // Asking again helps only if a broker was away.
      if (![400, 403, 404].includes(error.status) || (this.isLive && error.status === 404))
        throw error;
      this.#failure = error.message;
      this.#tail = null;
    } finally {
      this.#showWaiting();
      this.#draw();
    }
    return this.isSearching || (this.#tail?.remaining > 0 && !this.#waiting.length);
  }

  async #search() {
    const { left, id } = this.#page ?? {};
    const page = await get("records", { ...this.query, ...(left && { left, id }) }).catch(
      (error) => {
        if (this.isLive && left && error.status === 404) this.#isStopped = true;
        throw error;
      },
    );
    this.#page = page;
    this.#tail ??= { id: page.id, seen: page.seen };
    this.#searched += page.searched;
    Object.assign(this.#problems, page.problems);
    if (page.stuck) this.#stuck.push(page.stuck);
    this.#records.push(...page.records);
    for (const each of page.records) this.#rows.set(placeOf(each), recordRow(each, this.context));
    // Only new rows are moved, so that an open one keeps its focus.
    let next = null;
    for (const record of merged(this.#records, this.isBackward).reverse()) {
      const row = this.#rows.get(placeOf(record));
      if (!row.parentNode) this.#found.insertBefore(row, next);
      next = row;
    }
  }

  async #follow() {
    const { id, seen } = this.#tail;
    const page = (this.#tail = await get("tail", { ...this.query, id, seen }));
    if (page.is_anew) {
      // Its offsets now name other records.
      for (const list of [this.#fresh, this.#found]) list.replaceChildren();
      [this.#records, this.#isStopped, this.#isTrimmed] = [[], true, false];
      this.#page = { remaining: 0 };
      this.#waiting = [h("p.gap", "The topic was deleted and made anew here")];
    }
    if (page.skipped)
      this.#waiting.push(h("p.gap", `${count(page.skipped)} offsets came too fast to show`));
    this.#waiting.push(...page.records.map((each) => recordRow(each, this.context)));
  }

  // New rows wait while they would push away the one that is being read.
  #showWaiting() {
    if (!this.#waiting.length || this.element.querySelector(".record[open]")) return;
    this.#fresh.prepend(...this.#waiting.splice(0).reverse());
    const rows = [...this.#fresh.children, ...this.#found.children];
    for (const row of rows.slice(MAX_TAILED_ROWS)) row.remove();
    if (rows.length > MAX_TAILED_ROWS) this.#isTrimmed = this.#isStopped = true;
  }

  #goOn = () => {
    [this.#isStopped, this.#wanted] = [false, this.#records.length + ENOUGH];
    this.#draw();
    this.wake();
  };

  #stopOrGoOn = () => {
    if (!this.isSearching) return this.#goOn();
    this.#isStopped = true;
    this.#draw();
  };

  #tryAgain = () => {
    const left = [this.#page.left, ...this.#stuck.splice(0)].join();
    this.#page = { ...this.#page, left, remaining: this.#page.remaining || 1 };
    this.#problems = {};
    this.#goOn();
  };

  #export = async (event) => {
    event.preventDefault();
    const path = event.target.getAttribute("href").replace("_console/", "");
    this.#exportFailure = await call(`${path}&check`).then(
      () => null,
      (error) => error.message,
    );
    this.#draw();
    if (!this.#exportFailure) h("a", { href: `_console/${path}`, download: "" }).click();
  };

  #closeAll = () => {
    for (const row of this.element.querySelectorAll(".record[open]")) row.firstChild.click();
  };

  #draw() {
    const remaining = this.#page?.remaining ?? 0;
    const problems = Object.entries({ ...this.#problems, ...this.#tail?.problems });
    const isDone = this.#page && !remaining;
    const total = this.#searched + remaining;
    const waiting = this.#waiting.filter((each) => each.matches(".record")).length;
    const canGoOn = !this.#isTrimmed && !this.#failure && (remaining > 0 || !this.#page);
    // One button under two names, so that it keeps the focus.
    const toggle = button(this.isSearching ? "Stop" : "Go on", this.#stopOrGoOn);
    toggle.dataset.label = "Stop or go on";
    fill(
      this.#status,
      h("span", { role: "status" }, this.#summary(total, isDone && !problems.length)),
      this.isSearching && h("progress", total ? { max: total, value: this.#searched } : {}),
      canGoOn && (this.isSearching || this.#isStopped) && toggle,
      waiting > 0 && button(`Show ${count(waiting)} new`, this.#closeAll),
      this.#stuck.length > 0 && !this.isSearching && button("Try again", this.#tryAgain),
      !this.#failure && this.#exports(),
    );
    fill(
      this.#notices,
      [this.#failure, this.#exportFailure]
        .filter(Boolean)
        .map((text) => h("p.problem", { role: "alert" }, visible(text))),
      problems.map(([index, text]) => notice(`Partition ${index} is not all searched. ${text}`)),
    );
    const further = this.isBackward ? "older" : "newer";
    fill(
      this.#footer,
      canGoOn && this.#page && button(this.isBackward ? "Older" : "Newer", this.#goOn),
      this.#isTrimmed && muted(`A live tail keeps the newest ${count(MAX_TAILED_ROWS)} records.`),
      isDone && !this.#isTrimmed && !problems.length && this.#ending(further),
    );
  }

  #summary(total, isWhole) {
    const shown = `${count(this.element.querySelectorAll(".record").length)} shown`;
    if (this.#failure) return shown;
    if (!this.#page) return this.#isStopped ? "Stopped" : "Searching…";
    if (this.isLive && this.#isCutOff) return `${shown}. Waiting for an answer`;
    if (this.isLive && !this.isSearching) {
      const behind = this.#tail.remaining ? `, ${count(this.#tail.remaining)} offsets behind` : "";
      return [h("span.pulse"), `${shown}. Following new records${behind}`];
    }
    const part = isWhole ? (total > 1 ? "all " : "") : `${count(this.#searched)} of `;
    const offsets = `${part}${count(total)} ${total === 1 ? "offset" : "offsets"}`;
    return `${this.#isStopped && !isWhole ? "Stopped. " : ""}${shown}, from ${offsets}`;
  }

  #ending(further) {
    if (this.element.querySelector(".record")) return muted(`There is nothing ${further}.`);
    const isFiltered = Object.keys(this.query).some((name) => !["topic", "order"].includes(name));
    return muted(isFiltered ? "No record matches." : this.context.ifEmpty());
  }

  #exports() {
    const link = (format, label) => {
      const href = `_console/export?${new URLSearchParams({ ...this.query, format })}`;
      return h(
        "a",
        { href, onclick: this.#export, title: "Every match, also those not shown yet" },
        label,
      );
    };
    return h("span.exports", muted("Export"), link("jsonl", "JSON Lines"), link("csv", "CSV"));
  }
}
