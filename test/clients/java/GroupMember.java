import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * One member of a group, until standard input closes. Arguments: the broker, a name for the topic and the group, and the
 * group protocol. It prints "assigned P", "revoked P", "lost P" and "got VALUE", and commits before it gives anything up.
 */
public class GroupMember {
    private static volatile boolean stopping;

    public static void main(String[] args) throws Exception {
        var name = args[1];
        boolean isClassic = args[2].equals("classic");
        var settings = new java.util.HashMap<String, Object>(Map.of(
            "bootstrap.servers", args[0], "group.id", name, "group.protocol", args[2], "auto.offset.reset", "earliest"));
        if (isClassic) {
            settings.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
            settings.put("heartbeat.interval.ms", 200);
        }
        var member = new Thread(() -> {
            try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                if (isClassic) consumer.subscribe(List.of(name), new Listener());
                else consumer.subscribe(new SubscriptionPattern(name + "(-.*)?"), new Listener());
                while (!stopping) consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println("got " + record.value()));
            } catch (RuntimeException error) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        });
        member.start();
        System.in.readAllBytes();
        stopping = true;
        member.join();
    }

    private static class Listener implements ConsumerRebalanceListener {
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            tell("assigned", partitions);
        }

        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            tell("revoked", partitions);
        }

        public void onPartitionsLost(Collection<TopicPartition> partitions) {
            tell("lost", partitions);
        }

        private void tell(String event, Collection<TopicPartition> partitions) {
            partitions.forEach(partition -> System.out.println(event + " " + partition.partition()));
        }
    }
}
