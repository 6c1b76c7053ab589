import java.util.*;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.coordination.BatchOutputCollector;
import org.apache.storm.drpc.LinearDRPCTopologyBuilder;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.FailedException;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseBatchBolt;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.trident.operation.*;
import org.apache.storm.trident.operation.builtin.*;
import org.apache.storm.trident.testing.FixedBatchSpout;
import org.apache.storm.trident.testing.MemoryMapState;
import org.apache.storm.trident.testing.Split;
import org.apache.storm.trident.tuple.TridentTuple;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Two DRPC functions on two workers: one of `CoordinatedBolt`s, and one that reads Trident's state. */
public class Requests {
    /** Emits each number from 1 to the argument. */
    static class Range extends BaseBasicBolt {
        public void execute(Tuple input, BasicOutputCollector collector) {
            if (input.getString(1).equals("fail")) {
                throw new FailedException();
            }
            for (long n = 1; n <= Long.parseLong(input.getString(1)); n++) {
                collector.emit(new Values(input.getValue(0), n));
            }
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("id", "number"));
        }
    }

    static class Adding extends BaseBatchBolt<Object> {
        private BatchOutputCollector collector;
        private Object id;
        private long sum;

        public void prepare(Map conf, TopologyContext context, BatchOutputCollector collector, Object id) {
            this.collector = collector;
            this.id = id;
        }

        public void execute(Tuple input) {
            sum += input.getLong(1);
        }

        public void finishBatch() {
            collector.emit(new Values(id, sum));
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("id", "sum"));
        }
    }

    /** Fails the batch with the word "bad" the first time, after other words of it have gone on. */
    static class FailOnce extends BaseFilter {
        private transient Probe probe;
        private boolean hasFailed;

        public void prepare(Map conf, TridentOperationContext context) {
            probe = new Probe(conf, "trident", 0);
        }

        public boolean isKeep(TridentTuple tuple) {
            probe.note("got", tuple.getString(0));
            if (tuple.getString(0).equals("bad") && !hasFailed) {
                hasFailed = true;
                throw new FailedException();
            }
            return true;
        }
    }

    private static StormTopology coordinated(String function) {
        var builder = new LinearDRPCTopologyBuilder(function);
        builder.addBolt(new Range(), 2);
        builder.addBolt(new Adding(), 3).shuffleGrouping();
        builder.addBolt(new Adding(), 2).fieldsGrouping(new Fields("id"));
        return builder.createRemoteTopology();
    }

    private static StormTopology trident(String name, String[] sentences) {
        var word = new Fields("word");
        var spout = new FixedBatchSpout(
            new Fields("sentence"), 2, Arrays.stream(sentences).map(Values::new).toArray(Values[]::new));
        var topology = new TridentTopology();
        var counts = topology.newStream(name, spout)
            .each(new Fields("sentence"), new Split(), word).each(word, new FailOnce())
            .groupBy(word).persistentAggregate(new MemoryMapState.Factory(), new Count(), new Fields("count"))
            .parallelismHint(3);
        topology.newDRPCStream(name + "-count").each(new Fields("args"), new Split(), word)
            .groupBy(word).stateQuery(counts, word, new MapGet(), new Fields("count"))
            .project(new Fields("word", "count"));
        return topology.build();
    }

    /** Takes the topology's name, and the sentences to count. */
    public static void main(String[] args) throws Exception {
        var conf = new Config();
        conf.setNumWorkers(2);
        var counting = trident(args[0], Arrays.copyOfRange(args, 1, args.length));
        StormSubmitter.submitTopology(args[0], conf, Probe.merged(counting, coordinated(args[0] + "-sum")));
    }
}
