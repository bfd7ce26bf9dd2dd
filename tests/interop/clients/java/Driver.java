import java.io.BufferedReader;
import java.io.FileReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's Java client, behind the command line that drivers.py describes. */
public final class Driver {
    private static final int MAX_REQUEST_BYTES = 8 << 20;
    private static final int INTERVAL_MS = 100;

    private Driver() {}

    public static void main(String[] args)
            throws IOException, ExecutionException, InterruptedException {
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2], args[3]);
            case "consume" -> consume(args[1], args[2], Integer.parseInt(args[3]));
            case "member" -> member(args[1], args[2], args[3], args[4]);
            case "sweep" -> sweep(args[1], args[2], Integer.parseInt(args[3]));
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    private static Properties secured(Map<String, Object> settings) throws IOException {
        var all = new Properties();
        all.putAll(settings);
        String file = System.getenv("CLIENT_CONFIG");
        if (file != null) {
            try (var reader = new FileReader(file, StandardCharsets.UTF_8)) {
                all.load(reader);
            }
        }
        return all;
    }

    private static void produce(String address, String topic, String codec)
            throws IOException, ExecutionException, InterruptedException {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", address,
                "compression.type", codec,
                "max.request.size", MAX_REQUEST_BYTES);
        var bytes = new ByteArraySerializer();
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII));
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        try (var producer = new KafkaProducer<>(secured(settings), bytes, bytes)) {
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                String[] fields = line.split(" ", -1);
                var record = new ProducerRecord<>(topic, 0, decode(fields[0]), decode(fields[1]));
                for (int i = 2; i < fields.length; i += 2) {
                    record.headers().add(fields[i], decode(fields[i + 1]));
                }
                sent.add(producer.send(record));
            }
        }
        for (var acknowledgement : sent) {
            acknowledgement.get();
        }
    }

    private static void consume(String address, String topic, int count) throws IOException {
        Map<String, Object> settings = Map.of("bootstrap.servers", address);
        var bytes = new ByteArrayDeserializer();
        var partition = new TopicPartition(topic, 0);
        var consumer = new KafkaConsumer<>(secured(settings), bytes, bytes);
        consumer.assign(List.of(partition));
        consumer.seekToBeginning(List.of(partition));
        while (consumer.position(partition) < count) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                var fields = new ArrayList<>(List.of(encode(record.key()), encode(record.value())));
                for (var header : record.headers()) {
                    fields.addAll(List.of(header.key(), encode(header.value())));
                }
                System.out.println(String.join(" ", fields));
            }
        }
        consumer.close();
    }

    private static void member(String address, String topic, String group, String protocol) {
        Map<String, Object> settings = new HashMap<>(Map.of(
                "bootstrap.servers", address,
                "group.id", group,
                "auto.offset.reset", "earliest",
                "auto.commit.interval.ms", INTERVAL_MS));
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", "consumer");
        } else {
            settings.put("heartbeat.interval.ms", INTERVAL_MS);
        }
        if (protocol.equals("cooperative")) {
            settings.put("partition.assignment.strategy", List.of(CooperativeStickyAssignor.class));
        }
        var stop = new AtomicBoolean();
        var closed = new Semaphore(0);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stop.set(true);
            closed.acquireUninterruptibly();
        }));
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(topic));
            while (!stop.get()) {
                for (var record : consumer.poll(Duration.ofMillis(INTERVAL_MS))) {
                    System.out.println(record.partition() + " " + record.offset());
                }
            }
        } finally {
            closed.release();
        }
    }

    private static void sweep(String address, String topic, int end) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "fetch.max.wait.ms", 5);
        var bytes = new ByteArrayDeserializer();
        var partition = new TopicPartition(topic, 0);
        var consumer = new KafkaConsumer<>(settings, bytes, bytes);
        consumer.assign(List.of(partition));
        for (int start = 0; start < end; start++) {
            consumer.seek(partition, start);
            while (consumer.position(partition) < end) {
                for (var record : consumer.poll(Duration.ofMillis(5))) {
                    System.out.print(record.offset() + " ");
                }
            }
            System.out.println();
        }
        consumer.close();
    }

    private static byte[] decode(String field) {
        return field.equals("-") ? null : Base64.getDecoder().decode(field);
    }

    private static String encode(byte[] data) {
        return data == null ? "-" : Base64.getEncoder().encodeToString(data);
    }
}
