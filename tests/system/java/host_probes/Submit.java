import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseStatefulBolt;
import org.apache.storm.trident.TridentState;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.trident.operation.builtin.Count;
import org.apache.storm.trident.operation.builtin.MapGet;
import org.apache.storm.trident.testing.FixedBatchSpout;
import org.apache.storm.trident.testing.MemoryMapState;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** Submits a topology of serialized components. The arguments are its kind and its name. */
public class Submit {
    static class Numbers extends Probes.Spout {
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("value"));
        }
    }

    static class Stateful extends BaseStatefulBolt<KeyValueState<Long, Long>> {
        OutputCollector collector;

        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
            collector = out;
        }

        public void initState(KeyValueState<Long, Long> state) {}

        public void execute(Tuple input) {
            Utils.sleep(2);
            collector.ack(input);
        }
    }

    static StormTopology stateful() {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("spout", new Numbers());
        builder.setBolt("state", new Stateful(), 2).shuffleGrouping("spout");
        return builder.createTopology();
    }

    @SuppressWarnings("unchecked")
    static StormTopology trident(String function) {
        Fields word = new Fields("word");
        FixedBatchSpout words = new FixedBatchSpout(word, 2, new Values("a"), new Values("b"), new Values("a"), new Values("a"));
        TridentTopology topology = new TridentTopology();
        TridentState counts = topology.newStream(function, words).groupBy(word)
            .persistentAggregate(new MemoryMapState.Factory(), new Count(), new Fields("count")).parallelismHint(2);
        Fields asked = new Fields("args");
        topology.newDRPCStream(function).groupBy(asked).stateQuery(counts, asked, new MapGet(), new Fields("count"));
        return topology.build();
    }

    public static void main(String[] args) throws Exception {
        StormSubmitter.submitTopology(args[1], Map.of(), args[0].equals("trident") ? trident(args[1]) : stateful());
    }
}
