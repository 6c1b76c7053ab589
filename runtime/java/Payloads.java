package squall.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.serialization.KryoValuesDeserializer;
import org.apache.storm.serialization.KryoValuesSerializer;
import org.apache.storm.spout.CheckPointState;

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

    /**
     * Storm fails to register what its own checkpoint spout emits. Only tuples get this addition,
     * because the topology's registrations also number the classes in stored state.
     */
    private Map<String, Object> kryoConf() {
        Map<String, Object> conf = new HashMap<>(host.conf);
        Map<Object, Object> registered = new HashMap<>((Map<?, ?>) conf.get(Config.TOPOLOGY_KRYO_REGISTER));
        registered.putIfAbsent(CheckPointState.Action.class.getName(), null);
        conf.put(Config.TOPOLOGY_KRYO_REGISTER, registered);
        return conf;
    }

    /** The caller holds the task's lock. */
    byte[] forJava(List<Object> values) {
        if (serializer == null) {
            serializer = new KryoValuesSerializer(kryoConf());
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
            deserializer = new KryoValuesDeserializer(kryoConf());
        }
        int first = end - 2;
        while (data[first - 1] != '"') {
            first--;
        }
        return deserializer.deserialize(Base64.getDecoder().decode(Arrays.copyOfRange(data, first, end - 2)));
    }
}
