// The pages of groups: of consumers, of workers that share a queue, and of Kafka Streams.

import { configure, moveGroup } from "./actions.js";
import { get, Refusal } from "./api.js";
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
import { settingTable } from "./settings.js";
import { holdNotices, readHolds } from "./transactions.js";

const DEAD_LETTERS = "errors.deadletterqueue.topic.name";
// Each kind of group heeds only its own settings.
const PREFIXES = { share: ["share.", "errors."], streams: ["streams."], consumer: ["consumer."] };
const NOT_READY =
  "The group gets no tasks, as a topic of its topology is missing or has the wrong number of " +
  "partitions. The application's log names it.";

const state = (group) =>
  badge(group.state.toLowerCase(), { Stable: "good", Empty: "plain" }[group.state] ?? "warn");

export const missingGroups = (answer) =>
  answer?.is_whole === false &&
  notice("Groups may be missing: a part of __consumer_offsets has no leader.");

export const groupTable = (groups, ifEmpty = "No groups.") =>
  table(
    ["Group", "State", "Members>?", "Lag>", "Behind>?", "Protocol?"],
    groups.map((each) => [
      link("groups", each.name),
      state(each),
      each.members.length,
      lagCell(each),
      duration(each.lag_seconds),
      visible(each.protocol),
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
  let group, settings;
  const change = () => configure("group", name, settings, null, refreshNow);
  const move = () => moveGroup(group, refreshNow);
  return async () => {
    const answer = await sampleGroups();
    group = find(answer);
    if (!group && !answer.is_whole) throw new Refusal(503, "No broker can coordinate this group.");
    if (!group) throw new Refusal(404, `There is no group ${name}.`);
    settings = await readSettings(group);
    const valueOf = (setting) => settings?.find((each) => each.name === setting)?.value;
    const isHeld = group.lag !== 0 && valueOf("share.isolation.level") !== "read_uncommitted";
    const { holds, transactions } = await readHolds(isHeld);
    const isShare = group.protocol === "share";
    const open = isShare ? "unfinished" : "unread";
    const tools = session.has_actions && [
      settings?.length > 0 && button("Configure…", change),
      button("Move…", move),
    ];
    const isAt = (hold) => (each) =>
      each.topic === hold.topic && each.partition === hold.partition && each.lag !== 0;
    const ages = levels(answer.history, (all) => find(all)?.lag_seconds);
    fill(
      main,
      heading([muted("Group "), visible(name)], tools),
      group.state === "NotReady" && notice(NOT_READY),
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
        chart(`Age of the oldest ${open} record`, [{ name: "", points: ages }], duration, 60),
      ),
      card("Offsets", offsetTable(group.partitions, isShare)),
      card("Members", memberTable(group)),
      !!valueOf(DEAD_LETTERS) && deadLetters(session, name, valueOf(DEAD_LETTERS)),
      settings?.length !== 0 && card("Settings", settingTable(settings)),
    );
  };
}

async function readSettings({ name, protocol }) {
  if (!Object.hasOwn(PREFIXES, protocol)) return [];
  const { settings } = await get("group_settings", { name });
  return settings?.filter((each) => PREFIXES[protocol].some((own) => each.name.startsWith(own)));
}

function deadLetters(session, group, topic) {
  const href = recordsRoute(topic, { header: `__dlq.errors.group=${group}` });
  const word = /^\w[\w.-]*$/.test(group) ? group : "GROUP"; // A shell would read more into others.
  return card(
    "Dead letters",
    h(
      "p.empty",
      ["What the group gives up on goes to ", h("a", { href }, topic), ". Send it back with "],
      hint(session, `ottla groups redrive ${word}`),
    ),
  );
}

function offsetTable(partitions, isShare) {
  const next = ({ topic, partition, offset }) => {
    const href = recordsRoute(topic, { partition, from: offset, order: "oldest" });
    return h("a", { href, title: "The records from here on" }, count(offset));
  };
  return table(
    ["Topic", "Partition", "Client?", isShare ? "Start>" : "Committed>", "End>?", "Lag>", "Behind>?"],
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

function memberTable({ members, protocol }) {
  const roles = protocol === "streams" ? ["Active", "Standby", "Warm-up?"] : [];
  const tasks = (names) => (names.length ? visible(names.join(", ")) : null);
  return table(
    ["Client", "Host", "Member id?", "Partitions>", ...roles],
    members.map((each) => [
      visible(each.client_id),
      each.host,
      visible(each.member_id),
      each.assignment.length,
      ...Object.values(each.tasks ?? {}).map(tasks),
    ]),
    "The group has no members.",
  );
}
