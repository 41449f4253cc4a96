package ottla.reading;

import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;

/** Replaces a timestamp that is no time in milliseconds, and keeps it in a last header. */
public final class Timestamps implements ConsumerInterceptor {
    private static final long YEAR_1900_MS = -2208988800000L, YEAR_2286_MS = 10000000000000L;
    private static final long YEAR_10000_MS = 253402300800000L;

    public ConsumerRecords onConsume(ConsumerRecords records) {
        boolean areAllTimes = true;
        for (Object record : records) areAllTimes &= isTime((ConsumerRecord) record);
        if (areAllTimes) return records;
        Map mended = new HashMap();
        for (Object partition : records.partitions()) {
            List own = new ArrayList();
            for (Object record : records.records((TopicPartition) partition)) {
                own.add(mend((ConsumerRecord) record));
            }
            mended.put(partition, own);
        }
        return new ConsumerRecords(mended);
    }

    private static boolean isTime(ConsumerRecord record) {
        return YEAR_1900_MS <= record.timestamp() && record.timestamp() < YEAR_10000_MS;
    }

    private static ConsumerRecord mend(ConsumerRecord record) {
        if (isTime(record)) return record;
        byte[] sent = Long.toString(record.timestamp()).getBytes(StandardCharsets.UTF_8);
        record.headers().add("ottla.timestamp", sent);
        return new ConsumerRecord(
            record.topic(), record.partition(), record.offset(), millis(record.timestamp()),
            record.timestampType(), record.serializedKeySize(), record.serializedValueSize(),
            record.key(), record.value(), record.headers(), record.leaderEpoch());
    }

    /** From micro- or nanoseconds. Anything else becomes Kafka's mark for no timestamp. */
    private static long millis(long sent) {
        for (long rest = sent; rest >= YEAR_10000_MS; rest /= 1000) {
            if (rest / 1000 < YEAR_2286_MS) return rest / 1000;
        }
        return ConsumerRecord.NO_TIMESTAMP;
    }

    public void onCommit(Map offsets) {}

    public void configure(Map settings) {}

    public void close() {}
}
