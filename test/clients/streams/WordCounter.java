import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * A Kafka Streams application that counts the values of one topic, exactly once, and writes every new count to another.
 * It runs until it is killed. Arguments: the brokers, the two topics, and a folder for its store.
 */
public class WordCounter implements StateRestoreListener {
    public static void main(String[] args) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
            .groupBy((key, word) -> word)
            .count(Materialized.as("counts"))
            .toStream()
            .mapValues(count -> count.toString())
            .to(args[2]);

        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", "word-counter");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("state.dir", args[3]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Without a cache, no count is skipped.
        settings.put("statestore.cache.max.bytes", 0);
        // A successor then need not wait for the end of its predecessor's session.
        settings.put("group.instance.id", "only");

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setGlobalStateRestoreListener(new WordCounter());
        streams.setUncaughtExceptionHandler(failure -> {
            System.out.println("failed: " + failure);
            return StreamThreadExceptionResponse.REPLACE_THREAD;
        });
        streams.start();
    }

    @Override
    public void onRestoreStart(TopicPartition changelog, String store, long startOffset, long endOffset) {}

    @Override
    public void onBatchRestored(TopicPartition changelog, String store, long endOffset, long count) {}

    @Override
    public void onRestoreEnd(TopicPartition changelog, String store, long count) {
        if (count > 0) System.out.println("restored");
    }
}
