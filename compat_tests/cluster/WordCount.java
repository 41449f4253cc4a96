import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** Writes each change of a word's count to "output". Arguments: SERVERS STATE_FOLDER PROTOCOL. */
public class WordCount implements StateRestoreListener {
    public static void main(String[] arguments) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream("input", Consumed.with(Serdes.String(), Serdes.String()))
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
            .count(Materialized.as("counts"))
            .toStream()
            .to("output", Produced.with(Serdes.String(), Serdes.Long()));

        Properties settings = new Properties();
        settings.putAll(Map.of(
            "application.id", "word-count",
            "bootstrap.servers", arguments[0],
            "state.dir", arguments[1],
            "processing.guarantee", "exactly_once_v2",
            "replication.factor", 3,
            "statestore.cache.max.bytes", 0,
            "group.protocol", arguments[2],
            "topic.segment.ms", 1000,
            "topic.min.cleanable.dirty.ratio", 0));
        if (arguments[2].equals("classic")) {
            settings.put("consumer.session.timeout.ms", 6000);
            settings.put("consumer.heartbeat.interval.ms", 500);
        }

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setGlobalStateRestoreListener(new WordCount());
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long count) {}

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long count) {
        if (count > 0) {
            System.out.println("Restored " + count + " records from " + partition);
        }
    }
}
