import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Share consumers, a thread each, that accept every record of a topic.
 *
 * <p>A line "SERVERS TOPIC GROUP PARTITIONS WORKERS RECORDS MAX_WAIT_MS" begins a run. The clock
 * starts, and "started" is printed, when every worker has had a record, so that joining does not
 * count. Once the broker has confirmed the acceptance of each record, the answer is how many were
 * timed, and the seconds. The next line makes the workers leave, and is answered with "closed".
 */
public class ShareWorkers {
    private static final int PATIENCE_S = 300;

    private final String servers, topic, group, maxWaitMs;
    private final int workerCount;
    private final long recordCount;
    private final List<BitSet> accepted;
    private final AtomicLong acceptedCount = new AtomicLong();
    private final CountDownLatch joined, started = new CountDownLatch(1);
    private final CountDownLatch ended = new CountDownLatch(1), dismissed = new CountDownLatch(1);
    private volatile Exception failure;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null; ) {
                new ShareWorkers(line.split(" ")).run(input);
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    private ShareWorkers(String[] words) {
        servers = words[0];
        topic = words[1];
        group = words[2];
        accepted = Stream.generate(BitSet::new).limit(Integer.parseInt(words[3])).toList();
        workerCount = Integer.parseInt(words[4]);
        recordCount = Long.parseLong(words[5]);
        maxWaitMs = words[6];
        joined = new CountDownLatch(workerCount);
    }

    private void run(BufferedReader input) throws Exception {
        var threads = Executors.newFixedThreadPool(workerCount);
        var workers = new ArrayList<Future<?>>();
        for (int index = 0; index < workerCount; index++) workers.add(threads.submit(this::work));
        await(joined);
        long before = acceptedCount.get(), began = System.nanoTime();
        System.out.println("started");
        started.countDown();
        await(ended);
        System.out.println((recordCount - before) + " " + (System.nanoTime() - began) / 1e9);
        input.readLine();
        dismissed.countDown();
        for (var worker : workers) worker.get();
        threads.shutdown();
        System.out.println("closed");
    }

    private void await(CountDownLatch latch) throws Exception {
        for (int seconds = 0; !latch.await(1, TimeUnit.SECONDS) && failure == null; seconds++) {
            if (seconds == PATIENCE_S) {
                throw new IllegalStateException(joined.getCount() + " workers got no record, and "
                    + acceptedCount + " of " + recordCount + " records were accepted.");
            }
        }
        if (failure != null) throw failure;
    }

    private void work() {
        var bytes = new ByteArrayDeserializer();
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", servers,
            "group.id", group,
            // The last acknowledgements ride on a fetch that finds nothing.
            "fetch.max.wait.ms", maxWaitMs);
        try (var consumer = new KafkaShareConsumer<>(settings, bytes, bytes)) {
            consumer.setAcknowledgementCommitCallback((offsets, error) -> {
                if (error != null) fail(error);
                offsets.forEach((partition, confirmed) -> note(partition.partition(), confirmed));
            });
            consumer.subscribe(List.of(topic));
            while (consumer.poll(Duration.ofMillis(100)).isEmpty() && ended.getCount() > 0) {}
            joined.countDown();
            // Slowly until all have joined. To stop would keep what it has fetched from the others.
            consumer.commitSync();
            while (!started.await(1, TimeUnit.SECONDS)) {
                consumer.poll(Duration.ZERO);
                consumer.commitSync();
            }
            while (ended.getCount() > 0) consumer.poll(Duration.ofMillis(20));
            dismissed.await();
        } catch (Exception error) {
            fail(error);
        }
    }

    private void note(int partition, Iterable<Long> offsets) {
        var seen = accepted.get(partition);
        int count = 0;
        synchronized (seen) {
            for (long offset : offsets) {
                if (seen.get((int) offset)) fail(new IllegalStateException(offset + " came twice."));
                seen.set((int) offset);
                count++;
            }
        }
        if (acceptedCount.addAndGet(count) == recordCount) ended.countDown();
    }

    private void fail(Exception error) {
        failure = error;
        ended.countDown();
    }
}
