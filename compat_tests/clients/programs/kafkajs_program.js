// KafkaJS behind the command line that program.py describes.
const fs = require("fs");
const { CompressionCodecs, CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

CompressionCodecs[CompressionTypes.Snappy] = require("kafkajs-snappy");

const [action, servers, topic, ...rest] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: [servers],
  logLevel: logLevel.WARN,
  // Its own logger would mix warnings into the records.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

const encode = (bytes) => (bytes === null ? "-" : `x${Buffer.from(bytes).toString("hex")}`);
const decode = (word) => (word === "-" ? null : Buffer.from(word.slice(1), "hex"));
const report = (event, items) => console.log(JSON.stringify({ event, items }));

function readRecords() {
  return fs.readFileSync(0, "utf8").trim().split("\n").map((line) => {
    const [timestamp, ...words] = line.split(" ");
    const [key, value, ...pairs] = words.map(decode);
    const headers = {};
    for (let i = 0; i < pairs.length; i += 2) (headers[pairs[i]] ??= []).push(pairs[i + 1]);
    return { partition: 0, timestamp: Number(timestamp), key, value, headers };
  });
}

async function newProducer(options) {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...options });
  await producer.connect();
  return producer;
}

async function newConsumer(groupId) {
  const timers = { maxWaitTimeInMs: 100, heartbeatInterval: 200, sessionTimeout: 120000 };
  const consumer = kafka.consumer({ groupId, ...timers });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  return consumer;
}

async function produce(codec) {
  const { None: none, GZIP: gzip, Snappy: snappy } = CompressionTypes;
  const producer = await newProducer();
  await producer.send({ topic, messages: readRecords(), compression: { none, gzip, snappy }[codec] });
  await producer.disconnect();
}

// KafkaJS reads only as a member of a group.
async function consume(start, count) {
  const consumer = await newConsumer(`reader-of-${topic}`);
  let left = Number(count);
  const running = consumer.run({
    autoCommit: false,
    eachMessage: async ({ message }) => {
      if (left <= 0) return;
      const headers = Object.entries(message.headers).flatMap(([name, values]) =>
        [values].flat().flatMap((value) => [name, value]),
      );
      const words = [message.key, message.value, ...headers].map(encode);
      console.log([message.offset, message.timestamp, ...words].join(" "));
      if (--left === 0) consumer.disconnect();
    },
  });
  consumer.on(consumer.events.GROUP_JOIN, () => consumer.seek({ topic, partition: 0, offset: start }));
  await running;
}

async function transact(group) {
  const producer = await newProducer({ transactionalId: group, idempotent: true, maxInFlightRequests: 1 });
  for (const [index, record] of readRecords().entries()) {
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: [record] });
    const partitions = [{ partition: 0, offset: String(index + 1) }];
    await transaction.sendOffsets({ consumerGroupId: group, topics: [{ topic, partitions }] });
    await (String(record.key) === "abort" ? transaction.abort() : transaction.commit());
  }
  await producer.disconnect();
}

async function member(group) {
  const consumer = await newConsumer(group);
  let owned = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    report("revoked", owned);
    owned = (payload.memberAssignment[topic] ?? []).map((partition) => [topic, partition]);
    report("assigned", owned);
  });
  process.once("SIGTERM", () => consumer.disconnect());
  await consumer.run({
    eachMessage: async ({ partition, message }) => report("read", [[topic, partition, Number(message.offset)]]),
  });
}

({ produce, consume, transact, member })[action](...rest);
