import java.util.List;
import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Its bolt calls a method that Storm 1.2 has and Storm 2 lacks. */
public class Outdated {
    static class Sink extends Probe.Bolt {
        Object describe(Tuple input) {
            return input.getSourceGlobalStreamid();
        }
    }

    public static void main(String[] args) throws Exception {
        var builder = new TopologyBuilder();
        builder.setSpout("spout", new Probe.Spout(new Fields("number"), List.of(new Values(1))));
        builder.setBolt("sink", new Sink()).shuffleGrouping("spout");
        StormSubmitter.submitTopology(args[0], Map.of(), builder.createTopology());
    }
}
