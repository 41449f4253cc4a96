// The first page: the brokers, and how the whole cluster is doing.

import { chart, rates } from "./chart.js";
import {
  badge,
  button,
  bytes,
  card,
  compact,
  count,
  fill,
  h,
  heading,
  muted,
  stat,
  table,
  visible,
} from "./dom.js";
import { groupTable, missingGroups } from "./groups.js";
import { lagSeries, sampleGroups } from "./lag.js";
import { sampleCluster, topicTable, withRates } from "./topics.js";

const LISTED = 8;
const FIGURES = ["Brokers up", "Topics", "Partitions", "Under-replicated", "Offline", "Groups"];
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
const isOwn = (topic) => !topic.is_internal;

// A cluster remembers every broker that it has had. Only a person knows that one is gone for good.
const isSpare = (broker) => !broker.address && !broker.replicas;
const retirement = (cluster, broker) => `retired ${cluster.id} ${broker.id} ${broker.epoch}`;
const brokersOf = (cluster) =>
  cluster.brokers.filter(
    (each) => !(isSpare(each) && localStorage.getItem(retirement(cluster, each))),
  );

export function clusterPage({ main, session, refreshNow }) {
  let cluster;
  function retire(event) {
    const broker = cluster.brokers.find((each) => `retire-${each.id}` === event.target.name);
    localStorage.setItem(retirement(cluster, broker), "1");
    refreshNow();
  }
  return async () => {
    let lag;
    try {
      // The brokers are worth showing even while a group's coordinator is away.
      [cluster, lag] = await Promise.all([sampleCluster(), sampleGroups().catch(() => null)]);
    } catch (error) {
      if (cluster) fill(main, silence(cluster, session, error.status === 0));
      throw error;
    }
    const topics = cluster.topics.filter(isOwn);
    const busiest = withRates(cluster, topics).sort((a, b) => b.rate - a.rate);
    const urgency = (group) => group.lag ?? (group.partitions.length ? Number.MAX_SAFE_INTEGER : 0);
    const slowest = lag?.groups.toSorted((a, b) => urgency(b) - urgency(a)) ?? [];
    fill(
      main,
      title(cluster),
      missingGroups(lag),
      figures(cluster, lag),
      charts(cluster, lag, session),
      card(
        ["Brokers ", muted("with the internal topics")],
        brokerTable(brokersOf(cluster), retire),
      ),
      h(
        ".row",
        card(
          h("a", { href: "#/topics" }, "Busiest topics"),
          topicTable(busiest.slice(0, LISTED), session),
        ),
        card(
          h("a", { href: "#/groups" }, "Groups furthest behind"),
          groupTable(
            slowest.slice(0, LISTED),
            lag ? "No groups." : "The groups cannot be read now.",
          ),
        ),
      ),
    );
  };
}

const title = (cluster) => heading(["Cluster ", h("code.muted", cluster.id)]);

function figures(cluster, lag) {
  const [brokers, topics] = [brokersOf(cluster), cluster.topics.filter(isOwn)];
  const up = brokers.filter((broker) => broker.address).length;
  const lacking = sum(cluster.topics, (topic) => topic.under_replicated);
  const offline = sum(cluster.topics, (topic) => topic.offline);
  // Unlike the count of partitions, these two take in the internal topics.
  const ofAll = (some) =>
    some ? `${count(some)} of ${count(sum(cluster.topics, (topic) => topic.partitions))}` : "0";
  const values = [
    [`${up} of ${brokers.length}`, up < brokers.length ? "bad" : "plain"],
    [count(topics.length)],
    [count(sum(topics, (topic) => topic.partitions))],
    [ofAll(lacking), lacking ? "warn" : "plain"],
    [ofAll(offline), offline ? "bad" : "plain"],
    [lag?.is_whole ? count(lag.groups.length) : "unknown"],
  ];
  return h(
    ".stats",
    FIGURES.map((label, at) => stat(label, ...values[at])),
  );
}

function charts(cluster, lag, session) {
  const rate = (name, counter) => ({
    name,
    points: rates(cluster.history, (topics) => new Map(topics.filter(isOwn).map(counter))),
  });
  // A topic's sum jumps when one of its partitions goes or comes, so it is then another counter.
  const written = ({ name, written, uncounted, partitions }) => [
    `${name} ${uncounted}`,
    uncounted < partitions ? written : null,
  ];
  const traffic = (key) => (topic) => [topic.name, topic[key]];
  const partitionsOf = (all) =>
    all.is_whole ? all.groups.flatMap((each) => each.partitions) : null;
  return h(
    ".row",
    chart("Records written", [rate("per second", written)], compact),
    chart(
      `Bytes per second on broker ${session.broker}`,
      [rate("in", traffic("bytes_in")), rate("out", traffic("bytes_out"))],
      bytes,
      1024,
    ),
    chart("Lag of all groups", [lagSeries(lag?.history ?? [], partitionsOf)], compact),
  );
}

// The console hears of the other brokers only through its own.
function silence(cluster, session, isGone) {
  const state = ({ id }) =>
    isGone && id === session.broker ? badge("no answer", "bad") : badge("unknown");
  const rows = brokersOf(cluster).map((each) => [each.id, each.address, state(each)]);
  return [
    title(cluster),
    h(
      ".stats",
      FIGURES.map((label) => stat(label, "unknown")),
    ),
    card("Brokers", table(["Id", "Address", "State"], rows)),
  ];
}

function brokerTable(brokers, retire) {
  const forget = ({ id }) =>
    Object.assign(button("Forget", retire), {
      name: `retire-${id}`,
      title: "It holds no replica. If it is gone for good, this browser can stop counting it.",
    });
  const state = (broker) =>
    broker.address
      ? [
          broker.is_silent ? badge("silent", "warn") : badge("up", "good"),
          broker.is_controller && badge("controller", "accent"),
        ]
      : [badge("down", "bad"), isSpare(broker) && forget(broker)];
  return table(
    ["Id", "Address", "State", "Rack?", "Leaders>?", "Replicas>?", "Logs>?", "Disk free>?"],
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
