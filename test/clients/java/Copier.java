import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Copies one topic to another in transactions, a quarter of which it aborts and does again. It prints each verdict, and
 * exits at the first failure. Arguments: the brokers and the two topics; the second also names the group and the producer.
 */
public class Copier {
    public static void main(String[] args) {
        String brokers = args[0], from = args[1], to = args[2];
        var producer = new KafkaProducer<>(
            new HashMap<>(Map.of("bootstrap.servers", brokers, "transactional.id", to)), new StringSerializer(), new StringSerializer());
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", brokers,
            "group.id", to,
            "group.instance.id", "only",
            "isolation.level", "read_committed",
            "enable.auto.commit", false,
            "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        var random = new Random();
        producer.initTransactions();
        consumer.subscribe(List.of(from));
        while (true) {
            var records = consumer.poll(Duration.ofSeconds(1));
            for (boolean done = records.isEmpty(); !done; ) {
                producer.beginTransaction();
                for (var record : records) producer.send(new ProducerRecord<>(to, record.partition(), record.key(), record.value()));
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                producer.flush();
                done = random.nextInt(4) > 0;
                if (done) producer.commitTransaction();
                else producer.abortTransaction();
                System.out.println(done ? "commit" : "abort");
            }
        }
    }
}
