import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.stream.Collectors;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.TupleUtils;

/** The components of components.py and exact/parse.py, in Java. The suite declares their streams. */
public class Components {
    static void note(Path file, Object... words) {
        String line = Arrays.stream(words).map(String::valueOf).collect(Collectors.joining(" ", "\n", " ."));
        try (var output = new FileOutputStream(file.toFile(), true)) {
            output.write(line.getBytes());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static String textOrEmpty(Path file) {
        try {
            return Files.exists(file) ? Files.readString(file) : "";
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static class Numbers extends BaseRichSpout {
        private final Set<Long> done = new HashSet<>();
        private final Map<Object, String> attempts = new HashMap<>();
        private final Deque<Long> again = new ArrayDeque<>();
        private SpoutOutputCollector collector;
        private Path notes;
        private double beganAt, rate;
        private long next, step;

        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector collector) {
            this.collector = collector;
            next = context.getThisTaskIndex();
            step = context.getComponentTasks("numbers").size();
            beganAt = ((Number) conf.get("test.began.at")).doubleValue();
            rate = ((Number) conf.get("test.rate")).doubleValue();
            notes = Path.of((String) conf.get("test.folder"), "numbers-" + next);
            textOrEmpty(notes).lines().filter(line -> line.startsWith("ack") && line.endsWith("."))
                .forEach(line -> done.add(Long.valueOf(line.split(" ")[1])));
        }

        public void nextTuple() {
            String end = textOrEmpty(notes.resolveSibling("end"));
            double due = end.isEmpty() ? (System.currentTimeMillis() / 1000.0 - beganAt) * rate : Long.parseLong(end);
            while (done.contains(next)) {
                next += step;
            }
            if (!again.isEmpty()) {
                send(again.poll());
            } else if (next < due) {
                send(next);
                next += step;
            }
        }

        private void send(long number) {
            String attempt = UUID.randomUUID().toString();
            attempts.put(number, attempt);
            note(notes, "emit", number, attempt);
            collector.emit(new Values(number, attempt), number);
        }

        public void ack(Object number) {
            note(notes, "ack", number, attempts.remove(number));
        }

        public void fail(Object number) {
            note(notes, "fail", number, attempts.remove(number));
            again.add((Long) number);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    abstract static class Bolt extends BaseRichBolt {
        OutputCollector collector;

        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector collector) {
            this.collector = collector;
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    public static class Split extends Bolt {
        public void execute(Tuple input) {
            for (long half = 0; half < 2; half++) {
                collector.emit(input, new Values(input.getValue(0), input.getValue(1), half));
            }
            collector.ack(input);
        }
    }

    public static class Sink extends Bolt {
        private final List<Tuple> held = new ArrayList<>();
        private Path notes;

        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector collector) {
            super.prepare(conf, context, collector);
            notes = Path.of((String) conf.get("test.folder"), "sink-" + context.getThisTaskId());
        }

        public void execute(Tuple input) {
            if (!TupleUtils.isTick(input)) {
                held.add(input);
                return;
            }
            for (Tuple each : held) {
                note(notes, "got", each.getValue(0), each.getValue(1), each.getValue(2));
                collector.ack(each);
            }
            held.clear();
        }
    }

    public static class Parse extends Bolt {
        public void execute(Tuple input) {
            collector.emit(input, new ArrayList<>((List<?>) JSONValue.parse(input.getString(0))));
            collector.ack(input);
        }
    }
}
