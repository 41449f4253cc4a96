// The pages of topics.

import { configure, createTopic, deleteTopic } from "./actions.js";
import { sample } from "./api.js";
import { chart, rates } from "./chart.js";
import {
  badge,
  button,
  card,
  compact,
  count,
  fill,
  h,
  heading,
  hint,
  link,
  muted,
  recordsRoute,
  route,
  table,
  visible,
} from "./dom.js";
import { groupTable } from "./groups.js";
import { lagSeries, sampleGroups } from "./lag.js";
import { settingTable } from "./settings.js";
import { holdNotices, readHolds } from "./transactions.js";

export const sampleCluster = () => sample("cluster", {}, ({ topics }) => topics);

export function withRates(cluster, topics) {
  const [before, now] = cluster.history.slice(-2);
  const earlier = new Map(before.figures.map((topic) => [topic.name, topic]));
  return topics.map((topic) => {
    const old = earlier.get(topic.name);
    const isKnown = now && old?.uncounted === topic.uncounted && topic.uncounted < topic.partitions;
    const rate = isKnown
      ? Math.max(topic.written - old.written, 0) / (now.time - before.time)
      : null;
    return { ...topic, rate };
  });
}

export function topicTable(topics, session) {
  const state = ({ offline, under_replicated: lacking }) => {
    if (offline) return badge(`${offline} offline`, "bad");
    return lacking ? badge(`${lacking} under-replicated`, "warn") : badge("ok", "good");
  };
  return table(
    ["Topic", "State", "Partitions>?", "Replicas>?", "Records/s>"],
    topics.map((each) => [
      link("topics", each.name),
      state(each),
      count(each.partitions),
      each.replicas,
      compact(each.rate),
    ]),
    ["No topics. Try ", hint(session, "echo hello | ottla produce greetings")],
  );
}

export function topicsPage({ main, session, parameters }) {
  let topics = [];
  const list = card(null);
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter",
    value: parameters.get("filter") ?? "",
    oninput: change,
  });
  const checked = parameters.has("internal");
  const internal = h("input", { type: "checkbox", checked, onchange: change });
  function change() {
    const query = { filter: filter.value, internal: internal.checked ? 1 : "" };
    history.replaceState(null, "", route("topics", null, query));
    draw();
  }
  function draw() {
    const text = filter.value.trim().toLowerCase();
    const shown = topics.filter(
      (each) => each.name.toLowerCase().includes(text) && (internal.checked || !each.is_internal),
    );
    const isMissed = text && !shown.length;
    fill(list, isMissed ? h("p.empty", "No topic matches.") : topicTable(shown, session));
  }
  main.append(
    heading("Topics", session.has_actions && button("Create a topic…", createTopic)),
    h(".toolbar", filter, h("label.check", internal, "Internal topics")),
    list,
  );
  return async () => {
    const cluster = await sampleCluster();
    topics = withRates(cluster, cluster.topics);
    draw();
  };
}

export function topicHeading(name, current, tools) {
  const tab = (page, label) =>
    h(page === current ? "a.current" : "a", { href: route(page, name) }, label);
  return [
    heading([muted("Topic "), visible(name)], tools),
    h(".tabs", tab("topics", "Partitions"), tab("records", "Records")),
  ];
}

export function topicPage({ main, session, name, refreshNow }) {
  const ends = ({ partitions }) =>
    new Map(partitions.map((each) => [each.partition, each.end_offset]));
  const own = (group) => group.partitions.filter((each) => each.topic === name);
  let topic;
  const change = () => configure("topic", name, topic.settings, "retention.ms", refreshNow);
  return async () => {
    let lag, holds;
    [topic, lag, holds] = await Promise.all([
      sample("topic", { name }, ends),
      sampleGroups().catch(() => null),
      readHolds(true, { topic: name }),
    ]);
    const behind = lagSeries(lag?.history ?? [], (all) =>
      all.is_whole ? all.groups.flatMap(own) : null,
    );
    const written = { name: "per second", points: rates(topic.history, (map) => map) };
    const readers = lag?.groups.filter((group) => own(group).length);
    const tools = session.has_actions &&
      !topic.is_internal && [
        topic.settings && button("Configure…", change),
        button("Delete…", () => deleteTopic(name)),
      ];
    fill(
      main,
      topicHeading(name, "topics", tools),
      holdNotices(holds),
      h(
        ".row",
        chart("Records written", [written], compact),
        chart("Lag of its groups", [behind], compact),
      ),
      card("Partitions", partitionTable(topic.partitions)),
      h(
        ".row",
        card(
          "Groups, with their lag in all topics",
          groupTable(readers ?? [], readers ? "No groups." : "The groups cannot be read now."),
        ),
        card("Settings", settingTable(topic.settings)),
      ),
    );
  };
}

function partitionTable(partitions) {
  const replica = ({ isr, leader }, id) => {
    const isInSync = leader != null && isr.includes(id);
    return h(`span.badge.${isInSync ? "good" : "bad"}`, isInSync ? id : `${id} (out of sync)`);
  };
  const records = ({ topic, partition }) =>
    h("a", { href: recordsRoute(topic, { partition }), title: "Its records" }, partition);
  return table(
    ["Partition", "Leader", "Replicas?", "In sync", "Start offset>?", "End offset>"],
    partitions.map((each) => [
      records(each),
      each.leader ?? badge("none", "bad"),
      each.replicas.map((id) => replica(each, id)),
      `${each.leader == null ? 0 : each.isr.length} of ${each.replicas.length}`,
      count(each.start_offset),
      count(each.end_offset),
    ]),
  );
}
