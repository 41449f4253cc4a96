import java.io.*;
import java.util.*;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Java clients from 0.10 to 2.8, behind the command line that program.py describes. */
public class OldJava {
    private static final HexFormat HEX = HexFormat.of();
    private static final boolean HAS_HEADERS =
        Arrays.stream(ConsumerRecord.class.getMethods()).anyMatch(m -> m.getName().equals("headers"));
    private static final Map<String, Object> SETTINGS = new HashMap<>();
    private static String topic;
    private static volatile boolean stopping;

    public static void main(String[] arguments) throws Exception {
        SETTINGS.put("bootstrap.servers", arguments[1]);
        topic = arguments[2];
        switch (arguments[0]) {
            case "produce" -> produce(arguments[3]);
            case "consume" -> consume(Long.parseLong(arguments[3]), Integer.parseInt(arguments[4]));
            case "transact" -> transact(arguments[3]);
            case "member" -> member(arguments[3]);
            default -> throw new IllegalArgumentException(arguments[0]);
        }
    }

    private static void produce(String codec) throws Exception {
        SETTINGS.putAll(Map.of("compression.type", codec, "linger.ms", 50));
        try (var producer = producer()) {
            for (Future<?> sent : readRecords().stream().map(producer::send).toList()) {
                sent.get();
            }
        }
    }

    private static void consume(long start, int count) {
        SETTINGS.put("isolation.level", "read_committed");
        try (var consumer = consumer()) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            consumer.seek(new TopicPartition(topic, 0), start);
            while (count > 0) {
                for (var record : consumer.poll(100)) {
                    print(record);
                    count--;
                }
            }
        }
    }

    private static void transact(String group) throws Exception {
        SETTINGS.put("transactional.id", group);
        try (var producer = producer()) {
            producer.initTransactions();
            long offset = 0;
            for (var record : readRecords()) {
                producer.beginTransaction();
                producer.send(record).get();
                var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(++offset));
                producer.sendOffsetsToTransaction(offsets, group);
                if (new String(record.key()).equals("abort")) {
                    producer.abortTransaction();
                } else {
                    producer.commitTransaction();
                }
            }
        }
    }

    private static void member(String group) {
        Thread main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            try {
                main.join();
            } catch (InterruptedException error) {
                Thread.currentThread().interrupt();
            }
        }));
        SETTINGS.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest"));
        SETTINGS.putAll(Map.of("heartbeat.interval.ms", 200, "session.timeout.ms", 120_000));
        try (var consumer = consumer()) {
            consumer.subscribe(List.of(topic), new Listener());
            while (!stopping) {
                var records = consumer.poll(100);
                records.forEach(r -> report("read", List.of(r.partition() + ", " + r.offset())));
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }

    private static class Listener implements ConsumerRebalanceListener {
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            report("assigned", partitions.stream().map(TopicPartition::partition).toList());
        }

        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            report("revoked", partitions.stream().map(TopicPartition::partition).toList());
        }
    }

    private static void report(String event, List<?> places) {
        String items = places.stream()
            .map(place -> "[\"" + topic + "\", " + place + "]")
            .collect(Collectors.joining(", "));
        System.out.println("{\"event\": \"" + event + "\", \"items\": [" + items + "]}");
    }

    private static KafkaProducer<byte[], byte[]> producer() {
        SETTINGS.put("acks", "all");
        return new KafkaProducer<>(SETTINGS, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private static KafkaConsumer<byte[], byte[]> consumer() {
        SETTINGS.putAll(Map.of("enable.auto.commit", false, "fetch.max.wait.ms", 100));
        return new KafkaConsumer<>(SETTINGS, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static List<ProducerRecord<byte[], byte[]>> readRecords() {
        return new BufferedReader(new InputStreamReader(System.in)).lines().map(line -> {
            String[] words = line.split(" ");
            var record = new ProducerRecord<>(
                topic, 0, Long.valueOf(words[0]), decode(words[1]), decode(words[2]));
            for (int i = 3; i < words.length; i += 2) {
                record.headers().add(new String(decode(words[i])), decode(words[i + 1]));
            }
            return record;
        }).toList();
    }

    private static void print(ConsumerRecord<byte[], byte[]> record) {
        var line = new StringJoiner(" ").add(record.offset() + " " + record.timestamp());
        line.add(encode(record.key())).add(encode(record.value()));
        if (HAS_HEADERS) {
            for (var header : record.headers()) {
                line.add(encode(header.key().getBytes())).add(encode(header.value()));
            }
        }
        System.out.println(line);
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? "-" : "x" + HEX.formatHex(bytes);
    }

    private static byte[] decode(String word) {
        return word.equals("-") ? null : HEX.parseHex(word.substring(1));
    }
}
