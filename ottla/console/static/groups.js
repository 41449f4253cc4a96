// The pages of consumer groups.

import { moveGroup } from "./actions.js";
import { Refusal } from "./api.js";
import { chart, levels } from "./chart.js";
import {
  badge,
  button,
  card,
  compact,
  count,
  duration,
  fill,
  h,
  heading,
  hint,
  link,
  muted,
  notice,
  recordsRoute,
  stat,
  table,
  visible,
} from "./dom.js";
import { lagCell, lagSeries, sampleGroups, whyUnknown } from "./lag.js";
import { holdNotices, readHolds } from "./transactions.js";

const state = (group) =>
  badge(group.state.toLowerCase(), { Stable: "good", Empty: "plain" }[group.state] ?? "warn");

export const missingGroups = (answer) =>
  answer?.is_whole === false &&
  notice("Groups may be missing: a part of __consumer_offsets has no leader.");

export const groupTable = (groups, ifEmpty = "No groups.") =>
  table(
    ["Group", "State", "Members>?", "Lag>", "Behind>?"],
    groups.map((each) => [
      link("groups", each.name),
      state(each),
      each.members.length,
      lagCell(each),
      duration(each.lag_seconds),
    ]),
    ifEmpty,
  );

export function groupsPage({ main, session }) {
  const ifEmpty = ["No groups. Try ", hint(session, "ottla consume greetings --group readers -e")];
  return async () => {
    const answer = await sampleGroups();
    fill(
      main,
      heading("Groups"),
      missingGroups(answer),
      card(null, groupTable(answer.groups, ifEmpty)),
    );
  };
}

export function groupPage({ main, session, name, refreshNow }) {
  const find = ({ groups }) => groups.find((each) => each.name.toWellFormed() === name);
  const partitionsOf = (all) => (find(all)?.partitions.length ? find(all).partitions : null);
  let group;
  const move = () => moveGroup(group, refreshNow);
  return async () => {
    const answer = await sampleGroups();
    group = find(answer);
    if (!group && !answer.is_whole) throw new Refusal(503, "No broker can coordinate this group.");
    if (!group) throw new Refusal(404, `There is no group ${name}.`);
    const { holds, transactions } = await readHolds(group.lag !== 0);
    const isAt = (hold) => (each) =>
      each.topic === hold.topic && each.partition === hold.partition && each.lag !== 0;
    const ages = levels(answer.history, (all) => find(all)?.lag_seconds);
    fill(
      main,
      heading([muted("Group "), visible(name)], session.has_actions && button("Move…", move)),
      whyUnknown(group.partitions).map((reason) => notice(reason)),
      holdNotices({
        holds: holds.filter((hold) => group.partitions.some(isAt(hold))),
        transactions,
      }),
      h(
        ".stats",
        stat("Lag", lagCell(group)),
        stat("State", group.state),
        stat("Members", group.members.length),
        stat("Protocol", visible(group.protocol)),
        stat("Coordinator", `Broker ${group.coordinator}`),
      ),
      h(
        ".row",
        chart("Lag", [lagSeries(answer.history, partitionsOf)], compact),
        chart("Age of the oldest unread record", [{ name: "", points: ages }], duration, 60),
      ),
      card("Offsets", offsetTable(group.partitions)),
      card("Members", memberTable(group.members)),
    );
  };
}

function offsetTable(partitions) {
  const next = ({ topic, partition, offset }) => {
    const href = recordsRoute(topic, { partition, from: offset, order: "oldest" });
    return h("a", { href, title: "The records from here on" }, count(offset));
  };
  return table(
    ["Topic", "Partition", "Client?", "Committed>", "End>?", "Lag>", "Behind>?"],
    partitions.map((each) => [
      link("topics", each.topic),
      each.partition,
      each.client_id && visible(each.client_id),
      each.offset == null ? null : next(each),
      count(each.end_offset),
      lagCell(each),
      duration(each.lag_seconds),
    ]),
    "Nothing is committed.",
  );
}

const memberTable = (members) =>
  table(
    ["Client", "Host", "Member id?", "Partitions>"],
    members.map((each) => [
      visible(each.client_id),
      each.host,
      visible(each.member_id),
      each.assignment.length,
    ]),
    "The group has no members.",
  );
