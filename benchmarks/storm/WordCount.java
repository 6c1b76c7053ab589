import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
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

/** The components of resources/, in Java. The submitter declares their streams. */
public class WordCount {
    static Path reportFolder(Map<String, Object> conf) {
        return Path.of((String) conf.get("benchmark.report.folder"));
    }

    /** On Linux, nanoTime is the monotonic clock that the harness reads. */
    static double now() {
        return System.nanoTime() / 1e9;
    }

    static void publish(Path reportFolder, String component, Map<String, Object> fields) {
        Map<String, Object> report = new HashMap<>(fields);
        report.put("pid", ProcessHandle.current().pid());
        report.put("time", now());
        try {
            Path draft = reportFolder.resolve(component + ".draft");
            Files.writeString(draft, JSONValue.toJSONString(report));
            Files.move(draft, reportFolder.resolve(component + ".json"), StandardCopyOption.ATOMIC_MOVE);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static class Sentences extends BaseRichSpout {
        SpoutOutputCollector collector;
        Path reportFolder;
        List<?> sentences;
        long emitted, acked, failed;
        double firstAck, nextReport;
        boolean paused;

        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
            collector = out;
            reportFolder = reportFolder(conf);
            sentences = (List<?>) conf.get("benchmark.sentences");
        }

        public void nextTuple() {
            if (now() >= nextReport) {
                nextReport = now() + 0.25;
                paused = Files.exists(reportFolder.resolve("pause"));
                publish(reportFolder, "sentences", Map.of(
                    "emitted", emitted, "acked", acked, "failed", failed,
                    "first_ack", firstAck, "paused", paused));
            }
            if (!paused) {
                collector.emit(new Values(sentences.get((int) (emitted % sentences.size()))), emitted);
                emitted++;
            }
        }

        public void ack(Object id) {
            if (acked++ == 0) {
                firstAck = now();
            }
        }

        public void fail(Object id) {
            failed++;
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    public static class Split extends BaseRichBolt {
        OutputCollector collector;

        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
            collector = out;
            publish(reportFolder(conf), "split", Map.of());
        }

        public void execute(Tuple input) {
            for (String word : input.getString(0).split(" ")) {
                collector.emit(input, new Values(word));
            }
            collector.ack(input);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    public static class Count extends BaseRichBolt {
        final HashMap<String, Long> counts = new HashMap<>();
        OutputCollector collector;
        Path reportFolder;

        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
            collector = out;
            reportFolder = reportFolder(conf);
        }

        public void execute(Tuple input) {
            if (TupleUtils.isTick(input)) {
                publish(reportFolder, "count", Map.of("counts", counts));
            } else {
                counts.merge(input.getString(0), 1L, Long::sum);
                collector.ack(input);
            }
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }
}
