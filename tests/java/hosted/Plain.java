import java.util.List;
import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** A spout, a basic bolt and a rich bolt, with nothing that Storm 1.2 lacks. */
public class Plain {
    static class Split extends BaseBasicBolt {
        public void execute(Tuple input, BasicOutputCollector collector) {
            for (String word : input.getString(0).split(" ")) {
                collector.emit(new Values(word));
            }
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }
    }

    public static void main(String[] args) throws Exception {
        var builder = new TopologyBuilder();
        var sentences = List.of(new Values("to be"), new Values("or not to be"));
        builder.setSpout("spout", new Probe.Spout(new Fields("sentence"), sentences));
        builder.setBolt("split", new Split()).shuffleGrouping("spout");
        builder.setBolt("sink", new Probe.Bolt(), 2).fieldsGrouping("split", new Fields("word"));
        StormSubmitter.submitTopology(args[0], Map.of(), builder.createTopology());
    }
}
