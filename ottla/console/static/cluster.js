// The pages of the cluster and of its topics.

import { sample } from "./api.js";
import { chart, levels, rates } from "./chart.js";
import {
  badge,
  bytes,
  card,
  compact,
  count,
  fill,
  h,
  link,
  muted,
  route,
  stat,
  table,
  visible,
} from "./dom.js";
import { groupTable, sampleGroups } from "./groups.js";

const LISTED = 8;
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
const sampleCluster = () => sample("cluster", {}, ({ topics }) => topics);
const counters = (key) => (topics) =>
  new Map(topics.filter((topic) => !topic.is_internal).map((topic) => [topic.name, topic[key]]));

export function clusterPage(main, session) {
  return async () => {
    // The brokers are worth showing even while a group's coordinator is away.
    const [cluster, lag] = await Promise.all([sampleCluster(), sampleGroups().catch(() => null)]);
    const topics = cluster.topics.filter((topic) => !topic.is_internal);
    const up = cluster.brokers.filter((broker) => broker.address).length;
    const lacking = sum(cluster.topics, (topic) => topic.under_replicated);
    const offline = sum(cluster.topics, (topic) => topic.offline);
    // Unlike the count of partitions, these two take in the internal topics.
    const ofAll = (some) =>
      some ? `${count(some)} of ${count(sum(cluster.topics, (topic) => topic.partitions))}` : "0";
    const rate = (name, key) => ({ name, points: rates(cluster.history, counters(key)) });
    const totalLag = levels(lag?.history ?? [], (groups) => sum(groups, (group) => group.lag));
    const busiest = withRates(cluster, topics).sort((a, b) => b.rate - a.rate);
    const slowest = lag?.groups.toSorted((a, b) => b.lag - a.lag) ?? [];
    fill(
      main,
      h("h1", "Cluster ", h("code.muted", cluster.id)),
      h(
        ".stats",
        stat(
          "Brokers up",
          `${up} of ${cluster.brokers.length}`,
          up < cluster.brokers.length ? "bad" : "plain",
        ),
        stat("Topics", count(topics.length)),
        stat("Partitions", count(sum(topics, (topic) => topic.partitions))),
        stat("Under-replicated", ofAll(lacking), lacking ? "warn" : "plain"),
        stat("Offline", ofAll(offline), offline ? "bad" : "plain"),
        stat("Groups", lag ? count(lag.groups.length) : "–"),
      ),
      h(
        ".row",
        chart("Records written", [rate("per second", "written")], compact),
        chart(
          `Bytes per second on broker ${session.broker}`,
          [rate("in", "bytes_in"), rate("out", "bytes_out")],
          bytes,
          1024,
        ),
        chart("Lag of all groups", [{ name: "records", points: totalLag }], compact),
      ),
      card("Brokers", brokerTable(cluster.brokers)),
      h(
        ".row",
        card(h("a", { href: "#/topics" }, "Busiest topics"), topicTable(busiest.slice(0, LISTED))),
        card(
          h("a", { href: "#/groups" }, "Groups furthest behind"),
          lag
            ? groupTable(slowest.slice(0, LISTED))
            : h("p.empty", "The groups cannot be read now."),
        ),
      ),
    );
  };
}

function brokerTable(brokers) {
  const state = (broker) =>
    broker.address
      ? [badge("up", "good"), broker.is_controller && badge("controller", "accent")]
      : badge("down", "bad");
  return table(
    ["Id", "Address", "State", "Rack", "Leaders>", "Replicas>", "Logs>", "Disk free>"],
    brokers.map((each) => [
      each.id,
      each.address,
      state(each),
      each.rack && visible(each.rack),
      count(each.leaders),
      count(each.replicas),
      bytes(each.log_bytes),
      bytes(each.free_bytes),
    ]),
  );
}

function withRates(cluster, topics) {
  const [before, now] = cluster.history.slice(-2);
  const earlier = new Map(before.figures.map((topic) => [topic.name, topic.written]));
  return topics.map((topic) => {
    const isKnown = now && topic.written != null && earlier.get(topic.name) != null;
    const growth = Math.max(topic.written - earlier.get(topic.name), 0);
    return { ...topic, rate: isKnown ? growth / (now.time - before.time) : null };
  });
}

function topicTable(topics) {
  const state = ({ offline, under_replicated: lacking }) => {
    if (offline) return badge(`${offline} offline`, "bad");
    return lacking ? badge(`${lacking} under-replicated`, "warn") : badge("ok", "good");
  };
  return table(
    ["Topic", "State", "Partitions>", "Replicas>", "Records/s>"],
    topics.map((each) => [
      link("topics", each.name),
      state(each),
      count(each.partitions),
      each.replicas,
      compact(each.rate),
    ]),
    ["No topics. Try ", h("code", "echo hello | ottla produce greetings")],
  );
}

export function topicsPage(main) {
  let topics = [];
  const list = card(null);
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter",
    oninput: draw,
  });
  const internal = h("input", { type: "checkbox", onchange: draw });
  function draw() {
    const text = filter.value.trim().toLowerCase();
    const shown = topics.filter(
      (each) => each.name.toLowerCase().includes(text) && (internal.checked || !each.is_internal),
    );
    fill(list, text && !shown.length ? h("p.empty", "No topic matches.") : topicTable(shown));
  }
  main.append(
    h("h1", "Topics"),
    h(".toolbar", filter, h("label", internal, "Internal topics")),
    list,
  );
  return async () => {
    const cluster = await sampleCluster();
    topics = withRates(cluster, cluster.topics);
    draw();
  };
}

export function topicHeading(name, current) {
  const tab = (page, label) =>
    h(page === current ? "a.current" : "a", { href: route(page, name) }, label);
  return [
    h("h1", muted("Topic "), visible(name)),
    h(".tabs", tab("topics", "Partitions"), tab("records", "Records")),
  ];
}

export function topicPage(main, _, name) {
  const ends = ({ partitions }) =>
    new Map(partitions.map((each) => [each.partition, each.end_offset]));
  const own = (group) => group.partitions.filter((each) => each.topic === name);
  return async () => {
    const [topic, lag] = await Promise.all([
      sample("topic", { name }, ends),
      sampleGroups().catch(() => null),
    ]);
    const behind = levels(lag?.history ?? [], (groups) =>
      sum(groups.flatMap(own), (each) => each.lag ?? 0),
    );
    const readers = (lag?.groups ?? []).filter((group) => own(group).length);
    const settings = topic.settings?.filter((each) => each.source !== "default");
    fill(
      main,
      topicHeading(name, "topics"),
      h(
        ".row",
        chart(
          "Records written",
          [{ name: "per second", points: rates(topic.history, (map) => map) }],
          compact,
        ),
        chart("Lag of its groups", [{ name: "records", points: behind }], compact),
      ),
      card("Partitions", partitionTable(topic.partitions)),
      h(
        ".row",
        card("Groups, with their lag in all topics", groupTable(readers)),
        card(
          "Settings",
          table(
            ["Name", "Value", "Set for"],
            (settings ?? []).map((each) => [
              each.name,
              each.value && visible(each.value),
              each.source,
            ]),
            settings ? "Every setting has its default." : "You may not see them.",
          ),
        ),
      ),
    );
  };
}

function partitionTable(partitions) {
  const replica = ({ isr, leader }, id) => {
    const isInSync = leader != null && isr.includes(id);
    return h(`span.badge.${isInSync ? "good" : "bad"}`, isInSync ? id : `${id} (out of sync)`);
  };
  return table(
    ["Partition", "Leader", "Replicas", "In sync", "Start offset>", "End offset>"],
    partitions.map((each) => [
      each.partition,
      each.leader ?? badge("none", "bad"),
      each.replicas.map((id) => replica(each, id)),
      `${each.isr.length} of ${each.replicas.length}`,
      count(each.start_offset),
      count(each.end_offset),
    ]),
  );
}
