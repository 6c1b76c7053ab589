import java.util.List;
import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** A bolt stays in one `execute` for 18 seconds. It keeps one tuple alive, and drops the other. */
public class Timeouts {
    static class Slow extends Probe.Bolt {
        public void execute(Tuple input) {
            if (input.getString(0).equals("kept")) {
                for (int i = 0; i < 18; i++) {
                    collector.resetTimeout(input);
                    Utils.sleep(1000);
                }
                collector.ack(input);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        var builder = new TopologyBuilder();
        var rows = List.of(new Values("dropped"), new Values("kept"));
        builder.setSpout("spout", new Probe.Spout(new Fields("fate"), rows));
        builder.setBolt("slow", new Slow()).shuffleGrouping("spout");
        StormSubmitter.submitTopology(args[0], Map.of(), builder.createTopology());
    }
}
