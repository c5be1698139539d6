import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs Apache Kafka's Java client, with its default settings, and prints what it saw as JSON. Arguments: the broker,
 * and a name for the topic and the group.
 */
public class JavaClient {
    private static final int PARTITIONS = 3;
    private static final int RECORD_COUNT = 30;

    private final long baseTimeMs = System.currentTimeMillis() - 3_600_000;
    private final Map<String, Object> seen = new HashMap<>();
    private final String broker;
    private final String name;
    private final TopicPartition first;

    private JavaClient(String broker, String name) {
        this.broker = broker;
        this.name = name;
        this.first = new TopicPartition(name, 0);
    }

    public static void main(String[] args) throws Exception {
        var client = new JavaClient(args[0], args[1]);
        try (var admin = Admin.create(client.settings())) {
            var topic = new NewTopic(client.name, Optional.of(PARTITIONS), Optional.empty());
            admin.createTopics(List.of(topic.configs(Map.of("retention.ms", "86400000")))).all().get();
            client.produce();
            client.consume(admin);
            client.administer(admin);
        }
        System.out.println(new ObjectMapper().writeValueAsString(client.seen));
    }

    private Map<String, Object> settings() {
        return new HashMap<>(Map.of("bootstrap.servers", broker));
    }

    private void produce() throws Exception {
        try (var producer = new KafkaProducer<>(settings(), new StringSerializer(), new StringSerializer())) {
            var sends = new ArrayList<Future<?>>();
            for (int i = 0; i < RECORD_COUNT; i++) {
                sends.add(producer.send(new ProducerRecord<>(name, i % PARTITIONS, baseTimeMs + i * 1000L, "key-" + i, "value-" + i)));
            }
            for (var send : sends) send.get();
        }
    }

    private void consume(Admin admin) throws Exception {
        var settings = settings();
        settings.putAll(Map.of("group.id", name, "auto.offset.reset", "earliest"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(name));
            seen.put("consumed", poll(consumer, RECORD_COUNT));
            consumer.commitSync();
            seen.put("members", admin.describeConsumerGroups(List.of(name)).all().get().get(name).members().size());
            var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
            seen.put("committed", IntStream.range(0, PARTITIONS).mapToLong(p -> offsets.get(new TopicPartition(name, p)).offset()).toArray());

            consumer.seek(first, consumer.offsetsForTimes(Map.of(first, baseTimeMs + 14_000)).get(first).offset());
            seen.put("afterSeek", poll(consumer, 1).get(0));
        }
    }

    private static List<String> poll(Consumer<String, String> consumer, int count) {
        var lines = new ArrayList<String>();
        while (lines.size() < count) {
            for (var record : consumer.poll(Duration.ofMillis(200))) {
                lines.add(record.partition() + " " + record.offset() + " " + record.key() + " " + record.value());
            }
        }
        return lines;
    }

    private void administer(Admin admin) throws Exception {
        var trimmed = admin.deleteRecords(Map.of(first, RecordsToDelete.beforeOffset(4)));
        seen.put("startOffset", trimmed.lowWatermarks().get(first).get().lowWatermark());

        var resource = new ConfigResource(ConfigResource.Type.TOPIC, name);
        var change = new AlterConfigOp(new ConfigEntry("retention.ms", "172800000"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        admin.createPartitions(Map.of(name, NewPartitions.increaseTo(4))).all().get();

        // Apache Kafka's brokers learn of a change a moment after its controller has answered.
        while (partitionCount(admin) == PARTITIONS) Thread.sleep(50);
        seen.put("partitions", partitionCount(admin));
        seen.put("retentionMs", admin.describeConfigs(List.of(resource)).all().get().get(resource).get("retention.ms").value());

        admin.deleteConsumerGroups(List.of(name)).all().get();
        admin.deleteTopics(List.of(name)).all().get();
    }

    private int partitionCount(Admin admin) throws Exception {
        return admin.describeTopics(List.of(name)).allTopicNames().get().get(name).partitions().size();
    }
}
