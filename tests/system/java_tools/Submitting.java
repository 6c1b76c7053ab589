import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.testing.TestWordSpout;
import org.apache.storm.topology.BasicBoltExecutor;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.BoltDeclarer;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.NimbusClient;

/** A main class as users write them. Its arguments are the topology's name, and any words. */
public class Submitting {
    public static class Sink extends ShellBolt implements IRichBolt {
        Sink() {
            super("python3", "sink.py");
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}

        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    public static class Shout extends BaseBasicBolt {
        private final String ending;

        public Shout(String ending) {
            this.ending = ending;
        }

        public Shout(String ending, Long times, Boolean isBracketed) {
            this((isBracketed ? "(" : "") + String.join("", Collections.nCopies(times.intValue(), ending)));
        }

        public void execute(Tuple input, BasicOutputCollector collector) {
            collector.emit(new Values(input.getString(0).toUpperCase() + ending));
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }
    }

    public static class Needy extends Shout {
        private final String version;

        Needy(String version) {
            super("!");
            this.version = version;
        }

        private void readObject(java.io.ObjectInputStream in) throws Exception {
            in.defaultReadObject();
            Class.forName("org.apache.commons.io.IOUtils");
            Class.forName("org.apache.commons.lang3.StringUtils");
            System.out.println("has commons-io and commons-lang3, version " + version);
        }
    }

    /** Passes on the first value of each tuple, with an ending. A Python topology names it. */
    public static class Named extends BasicBoltExecutor {
        public Named(String ending, Long times, Boolean isBracketed) {
            super(new Shout(ending, times, isBracketed));
        }
    }

    public static void main(String[] words) throws Exception {
        Config conf = new Config();
        conf.put("words", Arrays.asList(words));
        conf.put("topology.priority", 3);
        if (words[0].equals("fixed")) { // It names its cluster itself, and kills what runs there.
            conf.put(Config.NIMBUS_THRIFT_PORT, Integer.parseInt(words[1]));
            try {
                NimbusClient.getConfiguredClient(conf).getClient().killTopology(words[2]);
            } catch (org.apache.storm.generated.NotAliveException none) {
                System.out.println("nothing to kill");
            }
        }
        if (words[0].equals("needy")) {
            Class.forName("org.apache.commons.lang3.StringUtils");
        }
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("words", new TestWordSpout());
        BoltDeclarer sink = builder.setBolt("sink", new Sink(), 2).shuffleGrouping("words");
        if (words[0].equals("by-main")) {
            sink.setCPULoad(5).setMemoryLoad(64, 16); // since Storm 1.0
        }
        if (words[0].equals("needy")) {
            builder.setBolt("shout", new Needy(words[words.length - 1])).shuffleGrouping("words");
        } else if (words[0].equals("fixed")) {
            builder.setBolt("shout", new Shout("!")).shuffleGrouping("words");
        }
        StormSubmitter.submitTopology(words[0], conf, builder.createTopology());
        if (words[0].equals("watching")) {
            Thread.sleep(Long.MAX_VALUE);
        }
    }
}
