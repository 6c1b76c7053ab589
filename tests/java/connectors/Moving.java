import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.redis.state.RedisKeyValueStateProvider;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseStatefulBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;

/** Counts the words of a topic on two workers, with its offsets in Kafka and its counts in Redis. */
public class Moving {
    static class Counter extends BaseStatefulBolt<KeyValueState<String, Integer>> {
        private transient KeyValueState<String, Integer> state;
        private transient OutputCollector collector;
        private transient Probe probe;

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            this.collector = collector;
            probe = new Probe(conf, context);
            probe.note("start", Probe.PID);
        }

        public void initState(KeyValueState<String, Integer> state) {
            this.state = state;
            Map<String, Integer> counts = new HashMap<>();
            state.forEach(each -> counts.put(each.getKey(), each.getValue()));
            probe.note("restored", counts);
        }

        public void execute(Tuple input) {
            String word = input.getStringByField("message");
            state.put(word, state.get(word, 0) + 1);
            probe.note("got", List.of(input.getStringByField("key"), word, state.get(word)));
            collector.ack(input);
        }
    }

    /** Takes the topology's name, Kafka's address and Redis's port. */
    public static void main(String[] args) throws Exception {
        var builder = new TopologyBuilder();
        builder.setSpout("words", Connectors.spout(args[0], args[1], 500), 2);
        builder.setBolt("count", new Counter(), 3).fieldsGrouping("words", new Fields("message"));
        var conf = new Config();
        conf.setNumWorkers(2);
        conf.setFallBackOnJavaSerialization(true); // Storm registers no serializer for its own checkpoint tuples.
        conf.put(Config.TOPOLOGY_STATE_PROVIDER, RedisKeyValueStateProvider.class.getName());
        conf.put(Config.TOPOLOGY_STATE_PROVIDER_CONFIG,
            "{\"jedisPoolConfig\": {\"host\": \"127.0.0.1\", \"port\": " + args[2] + ", \"timeout\": 60000}}");
        StormSubmitter.submitTopology(args[0], conf, builder.createTopology());
    }
}
