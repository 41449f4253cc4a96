// Open transactions, and the partitions in which they keep read_committed readers waiting.

import { get } from "./api.js";
import {
  badge,
  card,
  count,
  duration,
  fill,
  h,
  heading,
  muted,
  notice,
  recordsRoute,
  table,
  visible,
} from "./dom.js";

const NONE = { holds: [], transactions: [] };
const NOTICES = 3;
const NAMED_PARTITIONS = 4;
// A busy producer always has a transaction open, which is no news.
const NOTABLE_S = 2;

// For a page that is about something else, and is worth showing without them.
export const readHolds = (isWanted, query) =>
  isWanted ? get("transactions", query).catch(() => NONE) : NONE;

const nameOf = ({ topic, partition }) => `${topic}-${partition}`;
const behind = (hold) => hold.end_offset - hold.offset;
const holder = (hold, transactions) =>
  transactions.find((each) => each.producer_id === hold.producer_id);

function culprit(hold, transaction) {
  if (transaction) return visible(transaction.name);
  return muted(hold.producer_id == null ? "not for you to see" : `producer ${hold.producer_id}`);
}

function heldRecords(hold, label) {
  const query = { partition: hold.partition, from: hold.offset, order: "oldest", uncommitted: 1 };
  return h("a", { href: recordsRoute(hold.topic, query) }, label);
}

export function holdNotices({ holds, transactions }) {
  const lasting = holds.filter((hold) => !(holder(hold, transactions)?.open_seconds < NOTABLE_S));
  const rest = lasting.length - NOTICES;
  const tell = (hold, transaction = holder(hold, transactions)) =>
    notice(
      h("a", { href: "#/transactions" }, transaction ? "Transaction" : "An open transaction"),
      transaction && [" ", h("strong", visible(transaction.name))],
      ` holds readers of ${nameOf(hold)} back at offset ${count(hold.offset)}. `,
      heldRecords(hold, "See what waits"),
    );
  return [
    ...lasting.slice(0, NOTICES).map((hold) => tell(hold)),
    rest > 0 && notice(`Readers of ${count(rest)} more partitions are held back.`),
  ];
}

export function transactionsPage({ main }) {
  return async () => {
    const { holds, transactions } = await get("transactions");
    fill(
      main,
      heading("Transactions"),
      card("Readers held back", holdTable(holds, transactions)),
      card("Open transactions", transactionTable(holds, transactions)),
    );
  };
}

const holdTable = (holds, transactions) =>
  table(
    ["Partition", "By transaction", "Open for>?", "At offset>?", "Offsets waiting>"],
    holds.map((hold) => [
      heldRecords(hold, nameOf(hold)),
      culprit(hold, holder(hold, transactions)),
      duration(holder(hold, transactions)?.open_seconds),
      count(hold.offset),
      count(behind(hold)),
    ]),
    "No transaction keeps a read_committed reader waiting.",
  );

function transactionTable(holds, transactions) {
  const state = (each) =>
    holds.some((hold) => hold.producer_id === each.producer_id)
      ? badge("holds readers back", "warn")
      : badge(each.state.toLowerCase());
  const names = ({ partitions }) => {
    const rest = partitions.length - NAMED_PARTITIONS;
    const named = partitions.slice(0, NAMED_PARTITIONS).map(nameOf).join(", ");
    return rest > 0 ? `${named} and ${count(rest)} more` : named;
  };
  return table(
    ["Transactional id", "State", "Partitions?", "Producer>?", "Open for>", "Times out in>?"],
    transactions.map((each) => [
      visible(each.name),
      state(each),
      names(each),
      each.producer_id,
      duration(each.open_seconds),
      duration(Math.max(each.timeout_seconds - each.open_seconds, 0)),
    ]),
    "No transaction is open.",
  );
}
