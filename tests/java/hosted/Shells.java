import java.util.*;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.*;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** The part of {@link Core} with pystorm components, some of them under Java logic. */
public class Shells {
    private static final String PYTHON = System.getProperty("test.python");

    /** It has no logic, so on Squall it needs no JVM. */
    static class Wrapper extends ShellBolt implements IRichBolt {
        Wrapper(String script) {
            super(PYTHON, script);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("number", "key"));
        }

        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    /** Keeps odd numbers from its child. */
    static class OnlyEven extends Wrapper {
        private transient OutputCollector acks;

        OnlyEven() {
            super("run_relay.py");
        }

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            super.prepare(conf, context, collector);
            acks = collector;
        }

        public void execute(Tuple input) {
            if (input.getInteger(0) % 2 == 0) {
                super.execute(input);
            } else {
                acks.ack(input);
            }
        }
    }

    /** Tells its child how many numbers to emit, and notes each ack before the child has it. */
    static class Counted extends ShellSpout implements IRichSpout {
        private transient Probe probe;

        Counted() {
            super(PYTHON, "run_spout.py");
        }

        public void open(Map conf, TopologyContext context, SpoutOutputCollector collector) {
            probe = new Probe(conf, context);
            Map<String, Object> changed = new HashMap<>(conf);
            changed.put("test.count", 5);
            super.open(changed, context, collector);
        }

        public void ack(Object id) {
            probe.note("ack in Java", id);
            super.ack(id);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("number"));
        }

        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    static class Meeting extends Probe.Bolt {
        Object describe(Tuple input) {
            Object number = input.getValue(0);
            return List.of(input.getSourceComponent(), number, number.getClass().getSimpleName());
        }
    }

    static void addTo(TopologyBuilder builder) {
        var key = new Fields("key");
        builder.setBolt("relay", new Wrapper("run_relay.py")).shuffleGrouping("spout");
        builder.setBolt("even", new OnlyEven()).shuffleGrouping("spout");
        builder.setBolt("meeting", new Meeting(), 3)
            .fieldsGrouping("spout", key).fieldsGrouping("relay", key).fieldsGrouping("even", key);
        builder.setSpout("counted", new Counted());
        builder.setBolt("tally", new Probe.Bolt()).shuffleGrouping("counted");

        var nested = new ArrayList<Object>(Arrays.asList("h\u00e9 \ud83c\udf00", 1, Long.MAX_VALUE, 1.5, true, null));
        nested.add(new HashMap<>(Map.of("k", new ArrayList<>(List.of(2)))));
        builder.setSpout("json", new Probe.Spout(new Fields("value"), List.of(new Values(nested))));
        builder.setBolt("python", new Wrapper("run_sink.py")).shuffleGrouping("json");
    }
}
