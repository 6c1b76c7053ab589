import java.io.Serializable;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.storm.coordination.CoordinatedBolt;
import org.apache.storm.drpc.KeyedFairBolt;
import org.apache.storm.drpc.LinearDRPCTopologyBuilder;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.grouping.PartialKeyGrouping;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.testing.*;
import org.apache.storm.topology.*;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;

/** Topologies as Java programmers build them, in which every component travels serialized. */
public class Topologies {
    static class Source extends ShellSpout implements IRichSpout {
        Source() {
            super("python", "run_spout.py");
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("value"));
        }

        public Map<String, Object> getComponentConfiguration() {
            return Map.of("test.count", 40);
        }
    }

    static class Shell extends ShellBolt implements IRichBolt {
        static final long LARGE = 1L << 40; // takes two places in the class file
        private final String[] fields;
        private final String command = "a field of the same name as ShellBolt's";
        private final Serializable external = Duration.ofSeconds(1);

        Shell(String script, String... fields) {
            super("python", script, "\ud55c\uae00 \ud83c\udf00");
            this.fields = fields;
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields(fields));
        }

        // Helpers that only share a name with what a worker calls.
        private void prepare() {}

        static void execute() {}

        void close() {}

        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    static class Filtering extends Shell {
        Filtering() {
            super("run_sink.py");
        }

        public void execute(Tuple input) {
            if (input.size() > 0) {
                super.execute(input);
            }
        }
    }

    static class BelowFiltering extends Filtering {}

    interface Reporting extends CoordinatedBolt.FinishedCallback {
        default void finishedId(Object id) {
            System.out.println(id);
        }
    }

    interface BelowReporting extends Reporting {}

    static class Finishing extends Shell implements BelowReporting {
        Finishing() {
            super("run_sink.py");
        }
    }

    static class Pure extends BaseBasicBolt {
        public void execute(Tuple input, BasicOutputCollector collector) {}

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    private static TopologyBuilder withSpout() {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("spout", new Source());
        return builder;
    }

    private static StormTopology withSink(IRichBolt sink) {
        TopologyBuilder builder = withSpout();
        builder.setBolt("sink", sink).shuffleGrouping("spout");
        return builder.createTopology();
    }

    public static StormTopology shell() {
        Shell sink = new Shell("run_sink.py");
        sink.setEnv(new HashMap<>(Map.of("GREETING", "gr\u00fc\u00df", "PATH", "/opt/mine")));
        TopologyBuilder builder = withSpout();
        builder.setBolt("sink", sink, 1).setNumTasks(2).partialKeyGrouping("spout", new Fields("value"));
        return builder.createTopology();
    }

    public static StormTopology environments() {
        Map<String, String> one = Map.of("A", "1");
        List<Map<String, String>> kinds = List.of(
            one, new TreeMap<>(one), new LinkedHashMap<>(one), new ConcurrentHashMap<>(one),
            Collections.singletonMap("A", "1"), Collections.unmodifiableMap(new HashMap<>(one)),
            new HashMap<String, String>() {{ put("A", "1"); }}, guava());
        TopologyBuilder builder = withSpout();
        for (int i = 0; i < kinds.size(); i++) {
            Shell sink = new Shell("run_sink.py");
            sink.setEnv(kinds.get(i));
            builder.setBolt("sink" + i, sink, 1).setNumTasks(0).customGrouping("spout", new PartialKeyGrouping());
        }
        return builder.createTopology();
    }

    /** Each generation of Storm carries Guava under a package of its own. */
    @SuppressWarnings("unchecked")
    private static Map<String, String> guava() {
        for (String prefix : List.of("org.apache.storm.shade.com.google.common", "org.apache.storm.guava")) {
            try {
                Class<?> type = Class.forName(prefix + ".collect.ImmutableMap");
                return (Map<String, String>) type.getMethod("of", Object.class, Object.class).invoke(null, "A", "1");
            } catch (ReflectiveOperationException other) {
                continue;
            }
        }
        throw new IllegalStateException("no Guava");
    }

    public static StormTopology tutorial() {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("words", new TestWordSpout(false), 3);
        builder.setBolt("count", new TestWordCounter(), 2).fieldsGrouping("words", new Fields("word"));
        builder.setBolt("global", new TestGlobalCount()).globalGrouping("words");
        builder.setBolt("sum", new TestAggregatesCounter()).globalGrouping("count");
        builder.setBolt("sink", new Shell("run_sink.py"))
            .shuffleGrouping("count").shuffleGrouping("global").shuffleGrouping("sum");
        return builder.createTopology();
    }

    @SuppressWarnings("deprecation")
    public static StormTopology linear() {
        LinearDRPCTopologyBuilder builder = new LinearDRPCTopologyBuilder("twice");
        builder.addBolt(new Shell("run_exclaim.py", "id", "text"), 2);
        builder.addBolt(new KeyedFairBolt(new Shell("run_exclaim.py", "id", "text"))).fieldsGrouping(new Fields("id"));
        return builder.createRemoteTopology();
    }

    public static StormTopology withLogic() {
        return withSink(new BelowFiltering());
    }

    public static StormTopology withCallback() {
        return withSink(new CoordinatedBolt(new Finishing()));
    }

    public static StormTopology pureJava() {
        TopologyBuilder builder = withSpout();
        builder.setBolt("sink", new Pure()).shuffleGrouping("spout");
        return builder.createTopology();
    }

    public static StormTopology javaGrouping() {
        TopologyBuilder builder = withSpout();
        builder.setBolt("sink", new Shell("run_sink.py")).customGrouping("spout", new NGrouping(1));
        return builder.createTopology();
    }
}
