package ottla.replaying;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.*;
import org.apache.spark.api.java.function.MapPartitionsFunction;
import org.apache.spark.sql.Row;

/**
 * Writes the rows that a topic does not have yet. They come sorted by partition and offset.
 *
 * Each partition has a transactional id, and a note under that key which lists its spans. A task
 * that is run again first shuts out its former self, and then reads how far that one got.
 */
public final class Replayer implements MapPartitionsFunction<Object, Object> {
    private static final long serialVersionUID = 1;
    private static final int PARTITION = 0, OFFSET = 1, MICROS = 2, KEY = 3, VALUE = 4, HEADERS = 5;
    private static final long TRANSACTION_NS = 500000000L, NOTES_PATIENCE_NS = 180000000000L;

    final HashMap settings;
    final String topic, notesTopic, idPrefix;
    final long sinceMicros, untilMicros, run = new Random().nextLong();
    final boolean again;

    public Replayer(Map settings, String topic, String notesTopic, String idPrefix,
            long sinceMicros, long untilMicros, boolean again) {
        this.settings = new HashMap(settings);
        this.topic = topic;
        this.notesTopic = notesTopic;
        this.idPrefix = idPrefix;
        this.sinceMicros = sinceMicros;
        this.untilMicros = untilMicros;
        this.again = again;
    }

    /** Returns how many records this run has added to the task's partitions. */
    public Iterator<Object> call(Iterator<Object> rows) throws Exception {
        long count = 0;
        Row row = next(rows);
        while (row != null) {
            Writer writer = new Writer(this, row.getInt(PARTITION));
            try {
                writer.start(row.getLong(OFFSET));
                for (; row != null && row.getInt(PARTITION) == writer.partition; row = next(rows)) {
                    writer.add(row);
                }
                writer.commit();
            } finally {
                writer.close();
            }
            count += writer.own.count;
        }
        return Collections.singletonList((Object) Long.valueOf(count)).iterator();
    }

    private static Row next(Iterator<Object> rows) {
        return rows.hasNext() ? (Row) rows.next() : null;
    }

    /** The committed note with this key, or an empty one. */
    String readNote(String key) throws Exception {
        TopicPartition notes = new TopicPartition(notesTopic, 0);
        Map own = new HashMap(settings);
        own.put("isolation.level", "read_committed");
        own.put("enable.auto.commit", "false");
        own.put("auto.offset.reset", "earliest");
        own.put("fetch.max.wait.ms", "20");
        long end = endOf(notes), deadline = System.nanoTime() + NOTES_PATIENCE_NS;
        String note = "";
        Consumer consumer = new KafkaConsumer(own, new StringDeserializer(), new StringDeserializer());
        try {
            consumer.assign(Collections.singletonList(notes));
            consumer.seekToBeginning(Collections.singletonList(notes));
            while (consumer.position(notes) < end) {
                if (System.nanoTime() > deadline) {
                    throw new KafkaException("An open transaction holds back " + notesTopic + ".");
                }
                for (Object each : consumer.poll(Duration.ofMillis(20))) {
                    ConsumerRecord record = (ConsumerRecord) each;
                    if (key.equals(record.key())) note = Objects.toString(record.value(), "");
                }
            }
        } finally {
            consumer.close();
        }
        return note;
    }

    /** Not the committed end, which another job's open transaction may hold back. */
    private long endOf(TopicPartition notes) throws Exception {
        AdminClient admin = AdminClient.create((Map) settings);
        try {
            Map wanted = Collections.singletonMap(notes, OffsetSpec.latest());
            Object found = admin.listOffsets(wanted).partitionResult(notes).get();
            return ((ListOffsetsResult.ListOffsetsResultInfo) found).offset();
        } finally {
            admin.close();
        }
    }

    static final class Writer {
        private final Replayer job;
        private final String id;
        private final Producer producer;
        private final List<Span> spans = new ArrayList<Span>(), skipped = new ArrayList<Span>();
        private boolean isOpen;
        private long openedNs;
        final int partition;
        final Span own = new Span();

        Writer(Replayer job, int partition) {
            this.job = job;
            this.partition = partition;
            id = job.idPrefix + partition;
            Map settings = new HashMap(job.settings);
            settings.put("transactional.id", id);
            producer = new KafkaProducer(settings, new ByteArraySerializer(), new ByteArraySerializer());
        }

        void start(long firstOffset) throws Exception {
            producer.initTransactions();
            own.sinceMicros = job.sinceMicros;
            own.untilMicros = job.untilMicros;
            own.firstOffset = firstOffset;
            own.run = job.run;
            for (String line : job.readNote(id).split("\n")) {
                if (line.isEmpty()) continue;
                Span span = Span.parse(line);
                spans.add(span);
                if (span.run == job.run) own.count = Math.max(own.count, span.count);
                boolean overlaps =
                    span.sinceMicros < job.untilMicros && job.sinceMicros < span.untilMicros;
                if (overlaps && (span.run == job.run || !job.again)) skipped.add(span);
            }
        }

        void add(Row row) {
            own.lastOffset = row.getLong(OFFSET);
            own.rows += 1;
            if (wasWritten(own.lastOffset, row.getLong(MICROS))) return;
            if (!isOpen) {
                producer.beginTransaction();
                isOpen = true;
                openedNs = System.nanoTime();
            }
            producer.send(record(row));
            own.count += 1;
            if (System.nanoTime() - openedNs > TRANSACTION_NS) commit();
        }

        private boolean wasWritten(long offset, long micros) {
            boolean isCovered = false;
            for (Object each : skipped) {
                Span span = (Span) each;
                if (!span.has(offset, micros)) continue;
                isCovered = true;
                span.met += 1;
                if (span.met > span.rows) {
                    throw new IllegalStateException("[OTTLA_REFUSED] The table has more rows from "
                        + "offset " + span.firstOffset + " to " + span.lastOffset + " of partition "
                        + partition + " than when they were replayed to " + job.topic + ". Replay "
                        + "to a new topic, or pass --again, with the times of the missing rows.");
                }
            }
            return isCovered;
        }

        void commit() {
            if (!isOpen) return;
            StringBuilder note = new StringBuilder(own.toString());
            for (Object span : spans) {
                if (!own.has((Span) span)) note.append("\n").append(span);
            }
            // The note comes last, since other jobs wait while it is open.
            producer.flush();
            producer.send(
                new ProducerRecord(job.notesTopic, Integer.valueOf(0), bytes(id), bytes(note)));
            producer.commitTransaction();
            isOpen = false;
        }

        void close() {
            try {
                if (isOpen) producer.abortTransaction();
            } catch (RuntimeException failure) {
                // The first failure is the one to report, and the broker aborts it in time.
            } finally {
                producer.close(Duration.ZERO);
            }
        }

        private ProducerRecord record(Row row) {
            List<Header> headers = new ArrayList<Header>();
            if (!row.isNullAt(HEADERS)) {
                for (Object each : row.getList(HEADERS)) {
                    Row header = (Row) each;
                    headers.add(new RecordHeader(header.getString(0), (byte[]) header.get(1)));
                }
            }
            long millis = takeSentTimestamp(headers, Math.floorDiv(row.getLong(MICROS), 1000L));
            return new ProducerRecord(
                job.topic, Integer.valueOf(partition), millis < 0 ? null : Long.valueOf(millis),
                row.get(KEY), row.get(VALUE), headers);
        }

        /** Undoes reading/Timestamps, unless it was negative, which no producer of Java's sends. */
        private static long takeSentTimestamp(List<Header> headers, long stored) {
            Header last = headers.isEmpty() ? null : (Header) headers.get(headers.size() - 1);
            if (last == null || !last.key().equals("ottla.timestamp") || last.value() == null) {
                return stored;
            }
            try {
                long sent = Long.parseLong(new String(last.value(), StandardCharsets.UTF_8));
                if (sent < 0) return stored;
                headers.remove(headers.size() - 1);
                return sent;
            } catch (NumberFormatException somebodyElses) {
                return stored;
            }
        }

        private static byte[] bytes(Object text) {
            return text.toString().getBytes(StandardCharsets.UTF_8);
        }
    }
}
