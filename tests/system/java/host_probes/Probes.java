import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.*;
import org.apache.storm.ICredentialsListener;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.multilang.*;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.*;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.*;
import org.apache.storm.tuple.*;
import org.apache.storm.utils.TupleUtils;
import org.apache.storm.utils.Utils;
import org.slf4j.LoggerFactory;

/** Components that write down what happens to them, as those of tests/support/probes.py do. */
public class Probes {
    static class Notes {
        final Map<String, Object> conf;
        final TopologyContext context;
        final Path folder;

        Notes(Map<String, Object> conf, TopologyContext context) {
            this.conf = conf;
            this.context = context;
            folder = Path.of((String) conf.get("test.folder"));
            note("start", ProcessHandle.current().pid());
        }

        void note(String event, Object value) {
            List<Object> line = Arrays.asList(context.getThisComponentId(), context.getThisTaskId(), event, value);
            try {
                Path file = folder.resolve(context.getThisTaskId() + ".notes");
                Files.writeString(file, JSONValue.toJSONString(line) + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        int number(String key, int otherwise) {
            return ((Number) conf.getOrDefault(key, otherwise)).intValue();
        }

        /** True once for each gate that the test opens, even across restarts. */
        boolean takes(String gate) {
            return folder.resolve(gate + ".gate").toFile().delete();
        }
    }

    /** Emits each of `test.values`, or the Longs below `test.count`, and replays what fails. */
    public static class Spout extends BaseRichSpout {
        final Queue<Object> replays = new ArrayDeque<>();
        SpoutOutputCollector collector;
        Notes notes;
        long next;

        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
            collector = out;
            notes = new Notes(conf, context);
            replays.addAll((List<?>) conf.getOrDefault("test.values", List.of()));
        }

        public void nextTuple() {
            Object value = replays.isEmpty() && next < notes.number("test.count", 0) ? (Object) next++ : replays.poll();
            if (value != null) {
                collector.emit(new Values(asJava(value)), notes.conf.containsKey("test.untracked") ? null : value);
                notes.note("emit", value);
            }
        }

        /** The types that a Java programmer would use, and not those of the conf's parser. */
        static Object asJava(Object value) {
            if (value instanceof Integer || value instanceof Long) {
                return ((Number) value).longValue();
            } else if (value instanceof Number) {
                return ((Number) value).doubleValue();
            }
            return value instanceof List ? new ArrayList<>((List<?>) value) : value;
        }

        public void ack(Object id) {
            notes.note("ack", id);
        }

        public void fail(Object id) {
            notes.note("fail", id);
            replays.add(id);
        }

        public void deactivate() {
            notes.note("end", "deactivate");
        }

        public void close() {
            notes.note("end", "close");
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    /** Storm's multilang, but a bolt gets each tuple's values as one text. */
    public static class AsText extends JsonSerializer {
        public void writeBoltMsg(BoltMsg message) throws IOException {
            message.setTuple(List.of("text of " + message.getTuple()));
            super.writeBoltMsg(message);
        }
    }

    public static class Consumer implements IMetricsConsumer {
        public void prepare(Map<String, Object> conf, Object argument, TopologyContext context, IErrorReporter errors) {}

        public void handleDataPoints(TaskInfo source, Collection<DataPoint> points) {
            points.forEach(each -> System.out.println("consumed " + each.name + "=" + each.value));
        }

        public void cleanup() {}
    }

    /** Passes each tuple on and acks it, unless its conf or a gate says otherwise. */
    public static class Bolt extends BaseRichBolt implements ICredentialsListener {
        OutputCollector collector;
        Notes notes;

        public void setCredentials(Map<String, String> credentials) {
            credentials.values().forEach(each -> System.out.println("a token of " + each.length() + ": " + each));
        }

        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
            collector = out;
            notes = new Notes(conf, context);
            context.registerGauge("answer", () -> 42);
            context.registerTimer("call").update(3, java.util.concurrent.TimeUnit.MILLISECONDS);
            context.registerMetric("sizes", () -> Map.of("small", 1, "large", 2), 1);
            notes.note("temporary", temporaryFiles());
            notes.note("property", System.getProperty("test.property"));
            System.out.println("printed by " + context.getThisComponentId());
            LoggerFactory.getLogger("com.example.Probe").warn("logged by {}", context.getThisComponentId());
        }

        /** Leaves one behind, as libraries with native code do, and returns how many there are then. */
        static int temporaryFiles() {
            try {
                return Files.createTempFile("probe", "").toFile().getParentFile().list().length;
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        public void execute(Tuple input) {
            if (TupleUtils.isTick(input)) {
                notes.note("tick", input.getValueByField("rate_secs"));
                LoggerFactory.getLogger("com.example.Probe").debug("a quiet tick");
                return;
            }
            Object value = input.getValue(0);
            notes.note("got", value);
            notes.note("type", value.getClass().getSimpleName());
            collector.emit(input, new Values(value));
            if (notes.takes("throw") || value.toString().equals(notes.conf.get("test.poison"))) {
                throw new IllegalStateException("cannot bear " + value);
            }
            if (notes.takes("exit")) {
                collector.reportError(new IllegalStateException("last words"));
                System.exit(11);
            }
            for (List<byte[]> kept = notes.takes("fill") ? new ArrayList<>() : null; kept != null; ) {
                kept.add(new byte[1 << 20]);
            }
            Utils.sleep(notes.takes("hang") ? 3_600_000 : notes.number("test.millis", 0));
            for (int i = 0; i < notes.number("test.renewals", 0); i++) {
                collector.resetTimeout(input);
                Utils.sleep(250);
            }
            if (notes.takes("fail")) {
                collector.reportError(new IllegalArgumentException("failing one"));
                collector.fail(input);
            } else {
                collector.ack(input);
            }
        }

        public void cleanup() {
            notes.note("end", "cleanup");
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }
}
