import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The worker that workers.py describes, with Apache Kafka's client. */
public class ShareWorker {
    private static final Set<List<?>> RENEWED = new HashSet<>();
    private static volatile boolean stopping;

    public static void main(String[] arguments) {
        var closed = new CompletableFuture<Void>();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            closed.join();
        }));
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", arguments[0],
            "group.id", arguments[2],
            "fetch.max.wait.ms", 100,
            "share.acknowledgement.mode", "explicit");
        var text = new StringDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(arguments[1]));
            while (!stopping) {
                settle(consumer, consumer.poll(Duration.ofMillis(200)));
            }
        } finally {
            closed.complete(null);
        }
    }

    private static void settle(
            ShareConsumer<String, String> consumer, ConsumerRecords<String, String> records) {
        var settled = new ArrayList<List<?>>();
        for (var record : records) {
            var verdict = verdict(record);
            consumer.acknowledge(record, verdict);
            // A renewed record comes again with the next poll.
            if (verdict != AcknowledgeType.RENEW) {
                settled.add(item(record));
            }
        }
        if (!records.isEmpty()) {
            consumer.commitSync().values().forEach(outcome -> outcome.ifPresent(error -> {
                throw error;
            }));
            report("settled", settled);
        }
    }

    private static AcknowledgeType verdict(ConsumerRecord<String, String> record) {
        boolean isFirst = record.deliveryCount().orElseThrow() == 1;
        if (isFirst && "hang".equals(record.key())) {
            report("hung", List.of(item(record)));
            new CompletableFuture<Void>().join();
        }
        return switch (String.valueOf(record.key())) {
            case "retry" -> isFirst ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
            case "poison" -> AcknowledgeType.RELEASE;
            case "reject" -> AcknowledgeType.REJECT;
            case "slow" -> RENEWED.add(item(record)) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
            default -> AcknowledgeType.ACCEPT;
        };
    }

    private static List<?> item(ConsumerRecord<String, String> record) {
        return List.of(
            record.partition(), record.offset(), record.deliveryCount().orElseThrow(), record.value());
    }

    private static void report(String event, List<?> items) {
        var line = new ObjectMapper().createObjectNode().put("event", event).putPOJO("items", items);
        System.out.println(line);
    }
}
