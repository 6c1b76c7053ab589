package squall.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import org.apache.storm.serialization.KryoValuesDeserializer;
import org.apache.storm.serialization.KryoValuesSerializer;

/**
 * Converts one task's tuples to and from the lines that the worker carries.
 *
 * <p>A line is a JSON array. From Java to Java it starts with a space, and its last item is the Kryo
 * form of the values, in base64. So the worker can queue and store it like any other line.
 */
final class Payloads {
    private static final int SHOWN_CHARACTERS = 200;

    private final Host host;
    // Kryo is slow to start, so a task whose tuples stay in the JVM does without it.
    private KryoValuesSerializer serializer;
    private KryoValuesDeserializer deserializer;

    Payloads(Host host) {
        this.host = host;
    }

    /** The caller holds the task's lock. */
    byte[] forJava(List<Object> values) {
        if (serializer == null) {
            serializer = new KryoValuesSerializer(host.conf);
        }
        String kryo = Base64.getEncoder().encodeToString(serializer.serialize(values));
        if (!host.isCheckpointed) {
            return (" [\"" + kryo + "\"]").getBytes(UTF_8);
        }
        // The tuple may become a dead letter, which a person will want to read.
        List<Object> items = new ArrayList<>();
        for (Object value : values) {
            String text = String.valueOf(value);
            boolean isPlain = value == null || value instanceof Number || value instanceof Boolean;
            items.add(isPlain ? value : text.substring(0, Math.min(text.length(), SHOWN_CHARACTERS)));
        }
        items.add(kryo);
        return (" " + new String(Json.encode(items), UTF_8)).getBytes(UTF_8);
    }

    /** Only the task's own thread calls this. */
    List<Object> decode(byte[] data, int start, int end) {
        if (data[start] != ' ') {
            return Message.cast(Json.parse(new String(data, start, end - start, UTF_8)));
        }
        if (deserializer == null) {
            deserializer = new KryoValuesDeserializer(host.conf);
        }
        int first = end - 2;
        while (data[first - 1] != '"') {
            first--;
        }
        return deserializer.deserialize(Base64.getDecoder().decode(Arrays.copyOfRange(data, first, end - 2)));
    }
}
