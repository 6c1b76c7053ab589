import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.*;
import java.util.stream.Collectors;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * Writes down what happens to a task, in the format of tests/support/probes.py.
 * Its maps have no type arguments, so that it also compiles with Storm 1.2. It keeps to Java 11.
 */
public class Probe {
    static final long PID = ProcessHandle.current().pid();
    private final Path file;
    private final String component;
    private final int task;

    Probe(Map conf, String component, int task) {
        this.file = Path.of((String) conf.get("test.folder"), "java-" + PID + ".notes");
        this.component = component;
        this.task = task;
    }

    Probe(Map conf, TopologyContext context) {
        this(conf, context.getThisComponentId(), context.getThisTaskId());
    }

    void note(String event, Object value) {
        String line = json(Arrays.asList(component, task, event, value)) + "\n";
        try {
            Files.writeString(file, line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static String json(Object value) {
        if (value == null || value instanceof Number || value instanceof Boolean) {
            return String.valueOf(value);
        }
        if (value instanceof Collection) {
            return ((Collection<?>) value).stream().map(Probe::json).collect(Collectors.joining(",", "[", "]"));
        }
        if (value instanceof Map) {
            return ((Map<?, ?>) value).entrySet().stream()
                .map(each -> json(each.getKey().toString()) + ":" + json(each.getValue()))
                .collect(Collectors.joining(",", "{", "}"));
        }
        return value.toString().chars()
            .mapToObj(c -> c < ' ' || c > '~' || c == '"' || c == '\\' ? String.format("\\u%04x", c) : "" + (char) c)
            .collect(Collectors.joining("", "\"", "\""));
    }

    /** One topology with the components of both, which saves starting more JVMs. */
    static StormTopology merged(StormTopology one, StormTopology other) {
        other.get_spouts().forEach(one::put_to_spouts);
        other.get_bolts().forEach(one::put_to_bolts);
        return one;
    }

    /** Emits each of its rows once, with the row's first value as the id. */
    static class Spout extends BaseRichSpout {
        final Deque<Values> rows;
        private final Fields fields;
        transient Probe probe;
        transient SpoutOutputCollector collector;

        Spout(Fields fields, List<Values> rows) {
            this.fields = fields;
            this.rows = new ArrayDeque<>(rows);
        }

        public void open(Map conf, TopologyContext context, SpoutOutputCollector collector) {
            this.collector = collector;
            probe = new Probe(conf, context);
            probe.note("start", PID);
        }

        public void nextTuple() {
            if (!rows.isEmpty()) {
                send(rows.poll());
            }
        }

        void send(Values row) {
            collector.emit(row, row.get(0));
        }

        public void ack(Object id) {
            probe.note("ack", id);
        }

        public void fail(Object id) {
            probe.note("fail", id);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(fields);
        }
    }

    /** Notes the values of each tuple, and acks it. */
    static class Bolt extends BaseRichBolt {
        private final Fields fields;
        transient Probe probe;
        transient OutputCollector collector;

        Bolt(String... fields) {
            this.fields = new Fields(fields);
        }

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            this.collector = collector;
            probe = new Probe(conf, context);
            probe.note("start", PID);
        }

        public void execute(Tuple input) {
            probe.note("got", describe(input));
            collector.ack(input);
        }

        Object describe(Tuple input) {
            return input.getValues();
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(fields);
        }
    }
}
