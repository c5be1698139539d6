import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Runs share consumers until standard input closes. Arguments: the brokers, the group, the topics, and an acquire mode
 * for each consumer. It prints "got VALUE COUNT" for each delivery, and "acked VALUE" once a broker has confirmed that.
 *
 * A value that starts with "poison" is rejected, with "flaky" released the first time, and with "slow" renewed once.
 */
public class ShareWorkers {
    private static volatile boolean stopping;

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var threads = new ArrayList<Thread>();
        for (var mode : args[3].split(",")) {
            Map<String, Object> settings = Map.of(
                "bootstrap.servers", args[0], "group.id", args[1],
                "share.acknowledgement.mode", "explicit", "share.acquire.mode", mode);
            threads.add(new Thread(() -> work(settings, List.of(args[2].split(",")))));
        }
        threads.forEach(Thread::start);
        System.in.readAllBytes();
        stopping = true;
        for (var thread : threads) thread.join();
    }

    private static void work(Map<String, Object> settings, List<String> topics) {
        var renewed = new HashSet<String>();
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(topics);
            while (!stopping) {
                var accepted = new ArrayList<ConsumerRecord<String, String>>();
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    int count = record.deliveryCount().orElseThrow();
                    var value = record.value();
                    System.out.println("got " + value + " " + count);
                    var type = AcknowledgeType.ACCEPT;
                    if (value.startsWith("poison")) type = AcknowledgeType.REJECT;
                    if (value.startsWith("flaky") && count == 1) type = AcknowledgeType.RELEASE;
                    if (value.startsWith("slow") && renewed.add(value)) type = AcknowledgeType.RENEW;
                    if (type == AcknowledgeType.ACCEPT) accepted.add(record);
                    consumer.acknowledge(record, type);
                }
                if (records.isEmpty()) continue;
                consumer.commitSync(Duration.ofSeconds(10)).forEach((partition, failure) -> {
                    for (var record : accepted) {
                        boolean isHere = record.topic().equals(partition.topic()) && record.partition() == partition.partition();
                        if (isHere && failure.isEmpty()) System.out.println("acked " + record.value());
                    }
                });
            }
        }
    }
}
