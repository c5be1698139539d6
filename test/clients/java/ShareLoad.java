import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The benchmark's share consumers. Arguments: the broker, a name for the topic and the group, and the seconds to warm up
 * for. It prints a line once it is warm and every partition has its consumer. Each line of input is then a count of new
 * jobs, and the answer is the seconds until all of them were received and acknowledged, and their bytes.
 */
public class ShareLoad {
    private static final int CONSUMERS = 4;

    private static final List<KafkaShareConsumer<byte[], byte[]>> consumers = new ArrayList<>();
    private static final Map<Integer, BitSet> seen = new ConcurrentHashMap<>();
    private static final AtomicLong jobs = new AtomicLong();
    private static final AtomicLong bytes = new AtomicLong();
    private static volatile boolean isWarm;

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        Map<String, Object> base = Map.of("bootstrap.servers", args[0]);
        var settings = new HashMap<>(base);
        // The last acknowledgements ride on a fetch that finds nothing, whose wait would count towards the time.
        settings.putAll(Map.of("group.id", args[1], "fetch.max.wait.ms", 20));
        for (int i = 0; i < CONSUMERS; i++) {
            var consumer = new KafkaShareConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            consumer.setAcknowledgementCommitCallback((offsets, error) -> {
                if (error != null) fail(error);
            });
            consumer.subscribe(List.of(args[1]));
            consumers.add(consumer);
        }
        warmUp(base, args[1], Double.parseDouble(args[2]));
        System.out.println("ready");

        var commands = new BufferedReader(new InputStreamReader(System.in));
        for (var line = commands.readLine(); line != null; line = commands.readLine()) {
            long target = jobs.get() + Long.parseLong(line);
            bytes.set(0);
            long startNanos = System.nanoTime();
            for (var worker : startWorkers(() -> jobs.get() >= target)) worker.join();
            System.out.println((System.nanoTime() - startNanos) / 1e9 + " " + bytes.get());
        }
        Runtime.getRuntime().halt(0);
    }

    /** A JVM compiles by counts of calls, which a flood of single jobs raises fastest. */
    private static void warmUp(Map<String, Object> base, String name, double seconds) throws Exception {
        var sent = new AtomicLong();
        var workers = startWorkers(() -> isWarm && jobs.get() >= sent.get());
        var settings = new HashMap<>(base);
        settings.put("linger.ms", 0);
        try (var admin = Admin.create(base); var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            int partitions = producer.partitionsFor(name).size();
            long endNanos = System.nanoTime() + (long) (seconds * 1e9);
            while (System.nanoTime() < endNanos || jobs.get() == 0 || !isSpread(admin, name, partitions)) {
                for (int i = 0; i < 100; i++) {
                    producer.send(new ProducerRecord<>(name, (int) (sent.incrementAndGet() % partitions), null, new byte[1024])).get();
                }
            }
        }
        isWarm = true;
        for (var worker : workers) worker.join();
    }

    private static boolean isSpread(Admin admin, String name, int partitions) throws Exception {
        var members = admin.describeShareGroups(List.of(name)).all().get().get(name).members();
        return members.size() == CONSUMERS
            && members.stream().allMatch(member -> member.assignment().topicPartitions().size() == partitions / CONSUMERS);
    }

    private static List<Thread> startWorkers(BooleanSupplier isDone) {
        var workers = consumers.stream().map(consumer -> new Thread(() -> work(consumer, isDone))).toList();
        workers.forEach(Thread::start);
        return workers;
    }

    private static void work(KafkaShareConsumer<byte[], byte[]> consumer, BooleanSupplier isDone) {
        while (!isDone.getAsBoolean()) {
            var records = consumer.poll(Duration.ofMillis(20));
            for (var partition : records.partitions()) {
                var offsets = seen.computeIfAbsent(partition.partition(), number -> new BitSet());
                long count = 0;
                long size = 0;
                synchronized (offsets) {
                    for (var record : records.records(partition)) {
                        if (offsets.get((int) record.offset())) continue;
                        offsets.set((int) record.offset());
                        count++;
                        size += record.value().length;
                    }
                }
                bytes.addAndGet(size);
                jobs.addAndGet(count);
            }
        }
        consumer.commitSync().values().forEach(failure -> failure.ifPresent(ShareLoad::fail));
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
