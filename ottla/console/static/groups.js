// The pages of consumer groups.

import { Refusal, sample } from "./api.js";
import { chart, levels } from "./chart.js";
import {
  badge,
  card,
  compact,
  count,
  duration,
  fill,
  h,
  link,
  muted,
  stat,
  table,
  visible,
} from "./dom.js";

export const sampleGroups = () => sample("groups", {}, ({ groups }) => groups);

const lag = (each) => (each.lag == null ? null : (each.lag_is_exact ? "" : "~") + count(each.lag));
const state = (group) =>
  badge(group.state.toLowerCase(), { Stable: "good", Empty: "plain" }[group.state] ?? "warn");

export const groupTable = (groups) =>
  table(
    ["Group", "State", "Members>", "Lag>", "Behind>"],
    groups.map((each) => [
      link("groups", each.name),
      state(each),
      each.members.length,
      lag(each),
      duration(each.lag_seconds),
    ]),
    "No groups.",
  );

export function groupsPage(main) {
  return async () =>
    fill(main, h("h1", "Groups"), card(null, groupTable((await sampleGroups()).groups)));
}

export function groupPage(main, _, name) {
  const find = (groups) => groups.find((each) => each.name.toWellFormed() === name);
  return async () => {
    const { groups, history } = await sampleGroups();
    const group = find(groups);
    if (!group) throw new Refusal(404, `There is no group ${name}.`);
    const series = (label, key) => [
      { name: label, points: levels(history, (all) => find(all)?.[key]) },
    ];
    fill(
      main,
      h("h1", muted("Group "), visible(name)),
      h(
        ".stats",
        stat("State", group.state),
        stat("Members", group.members.length),
        stat("Protocol", visible(group.protocol)),
        stat("Coordinator", `Broker ${group.coordinator}`),
      ),
      h(
        ".row",
        chart("Lag", series("records", "lag"), compact),
        chart("Age of the oldest unread record", series("", "lag_seconds"), duration),
      ),
      card(
        "Offsets",
        table(
          ["Topic", "Partition", "Client", "Committed>", "End>", "Lag>", "Behind>"],
          group.partitions.map((each) => [
            link("topics", each.topic),
            each.partition,
            each.client_id && visible(each.client_id),
            count(each.offset),
            count(each.end_offset),
            lag(each),
            duration(each.lag_seconds),
          ]),
          "Nothing is committed.",
        ),
      ),
      card(
        "Members",
        table(
          ["Client", "Host", "Member id", "Partitions>"],
          group.members.map((each) => [
            visible(each.client_id),
            each.host,
            visible(each.member_id),
            each.assignment.length,
          ]),
          "The group has no members.",
        ),
      ),
    );
  };
}
