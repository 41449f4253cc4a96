import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes at a steady rate, and times each record from when it was due.
 *
 * <p>A line "SERVERS TOPIC RATE acknowledged|consumed" starts a run, and "ready" says that its
 * first second, which does not count, is over. The next line ends it, and is answered with the
 * 50th and 99th percentiles in milliseconds.
 */
public class Latency {
    private static final long SECOND = 1_000_000_000;
    private static final int RECORD_BYTES = 100;

    private final String servers, topic;
    private final int rate;
    private final boolean consumes;
    private final LongStream.Builder latencies = LongStream.builder();
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private volatile long countsFrom = Long.MAX_VALUE, sent = -1;
    private volatile boolean isStopping;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var run = new Latency(line.split(" "));
            var producer = start(run::produce);
            var consumer = start(run::consume);
            input.readLine();
            run.isStopping = true;
            producer.get();
            consumer.get();
            if (run.failure.get() != null) throw run.failure.get();
            long[] sorted = run.latencies.build().toArray();
            Arrays.sort(sorted);
            long median = sorted[sorted.length / 2], high = sorted[sorted.length * 99 / 100];
            System.out.println(median / 1e6 + " " + high / 1e6);
        }
    }

    private Latency(String[] words) {
        servers = words[0];
        topic = words[1];
        rate = Integer.parseInt(words[2]);
        consumes = words[3].equals("consumed");
    }

    private static FutureTask<?> start(Runnable work) {
        var task = new FutureTask<>(work, null);
        var thread = new Thread(task);
        thread.setDaemon(true);
        thread.start();
        return task;
    }

    private void produce() {
        var bytes = new ByteArraySerializer();
        Map<String, Object> settings = Map.of("bootstrap.servers", servers, "linger.ms", 1);
        long count = 0;
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            producer.partitionsFor(topic);
            long began = System.nanoTime();
            countsFrom = began + SECOND;
            for (; !isStopping || count < rate + 100; count++) {
                long due = began + count * SECOND / rate;
                while (System.nanoTime() < due) LockSupport.parkNanos(due - System.nanoTime());
                byte[] value = ByteBuffer.allocate(RECORD_BYTES).putLong(due).array();
                producer.send(new ProducerRecord<>(topic, value), (stored, error) -> {
                    if (error != null) failure.set(error);
                    if (!consumes) note(due);
                });
                if (count == rate) System.out.println("ready");
            }
        } finally {
            if (count <= rate) System.out.println("failed");
            sent = count;
        }
    }

    private void consume() {
        if (!consumes) return;
        var bytes = new ByteArrayDeserializer();
        Map<String, Object> settings =
            Map.of("bootstrap.servers", servers, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.assign(IntStream.range(0, consumer.partitionsFor(topic).size())
                .mapToObj(index -> new TopicPartition(topic, index)).toList());
            for (long read = 0; read != sent && failure.get() == null; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    note(ByteBuffer.wrap(record.value()).getLong());
                    read++;
                }
            }
        }
    }

    private void note(long due) {
        if (due >= countsFrom) latencies.add(System.nanoTime() - due);
    }
}
