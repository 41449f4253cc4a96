import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A group member that prints its partitions when they change, and leaves when its input ends.
 * Arguments: a topic or ^pattern, then settings. With copy.to=TOPIC it copies exactly once.
 */
public class Reader {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        for (String each : List.of(args).subList(1, args.length)) {
            settings.put(each.split("=", 2)[0], each.split("=", 2)[1]);
        }
        String target = (String) settings.remove("copy.to");
        var input = new Thread(() -> new java.util.Scanner(System.in).hasNext());
        input.setDaemon(true);
        input.start();
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes);
                var producer = target == null ? null : producer(settings, target)) {
            if (args[0].startsWith("^")) consumer.subscribe(new SubscriptionPattern(args[0]));
            else consumer.subscribe(List.of(args[0]));
            for (String shown = ""; input.isAlive(); ) {
                var records = consumer.poll(Duration.ofMillis(50));
                String owned = "owns " + consumer.assignment();
                if (!owned.equals(shown)) System.out.println(shown = owned);
                if (producer == null || records.isEmpty()) continue;
                producer.beginTransaction();
                records.forEach(each -> producer.send(new ProducerRecord<>(target, each.value())));
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                producer.commitTransaction();
            }
        }
    }

    static KafkaProducer<byte[], byte[]> producer(Properties consumer, String id) {
        var settings = new Properties();
        settings.put("bootstrap.servers", consumer.get("bootstrap.servers"));
        settings.put("transactional.id", id);
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(settings, bytes, bytes);
        producer.initTransactions();
        return producer;
    }
}
