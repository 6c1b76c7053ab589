import java.util.*;
import java.util.stream.IntStream;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.bolt.JoinBolt;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.streams.Pair;
import org.apache.storm.streams.StreamBuilder;
import org.apache.storm.streams.windowing.TumblingWindows;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.*;
import org.apache.storm.topology.base.BaseWindowedBolt.Count;
import org.apache.storm.topology.base.BaseWindowedBolt.Duration;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.windowing.TupleWindow;

/** Windowed bolts, stateful bolts and the Streams API, on two workers. */
public class Windows {
    private static final int COUNT = 60;

    private static Probe.Spout numbers() {
        var rows = IntStream.range(0, COUNT).mapToObj(n -> new Values(n, "key" + n % 7, (long) n));
        return new Probe.Spout(new Fields("number", "key", "id"), rows.toList());
    }

    private static List<Integer> numbersIn(List<Tuple> tuples) {
        return tuples.stream().map(each -> each.getInteger(0)).toList();
    }

    /** An event every 700 ms, and one much later. After the first ack it emits one that is too late. */
    static class Events extends Probe.Spout {
        Events() {
            super(new Fields("number", "millis"),
                IntStream.range(0, COUNT).mapToObj(n -> new Values(n, 1_000_001L + 700 * n)).toList());
            rows.add(new Values(COUNT, 1_100_001L));
        }

        public void ack(Object id) {
            super.ack(id);
            if (id.equals(0)) {
                rows.add(new Values(-1, 1_000_000L));
            }
        }
    }

    static class Contents extends BaseWindowedBolt {
        private transient OutputCollector collector;

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            this.collector = collector;
        }

        public void execute(TupleWindow window) {
            collector.emit(new Values(new ArrayList<>(numbersIn(window.get())), window.getEndTimestamp()));
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("numbers", "end"));
        }
    }

    static class Late extends Probe.Bolt {
        Object describe(Tuple input) {
            return ((Tuple) input.getValue(0)).getValue(0);
        }
    }

    /** Notes its sums by key at each commit. */
    static class Sums extends BaseStatefulBolt<KeyValueState<String, Integer>> {
        private transient KeyValueState<String, Integer> state;
        private transient OutputCollector collector;
        private transient Probe probe;

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            this.collector = collector;
            probe = new Probe(conf, context);
        }

        public void initState(KeyValueState<String, Integer> state) {
            this.state = state;
        }

        public void execute(Tuple input) {
            state.put(input.getString(1), state.get(input.getString(1), 0) + input.getInteger(0));
            collector.ack(input);
        }

        public void preCommit(long transaction) {
            Map<String, Integer> sums = new HashMap<>();
            state.forEach(each -> sums.put(each.getKey(), each.getValue()));
            probe.note("commit", sums);
        }
    }

    static class RunningTotal extends BaseStatefulWindowedBolt<KeyValueState<String, Integer>> {
        private transient KeyValueState<String, Integer> state;
        private transient Probe probe;

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            probe = new Probe(conf, context);
        }

        public void initState(KeyValueState<String, Integer> state) {
            this.state = state;
        }

        public void execute(TupleWindow window) {
            numbersIn(window.get()).forEach(each -> state.put("total", state.get("total", 0) + each));
            probe.note("got", state.get("total"));
        }
    }

    private static StormTopology bolts() {
        var builder = new TopologyBuilder();
        builder.setSpout("numbers", numbers());
        builder.setBolt("tumbling", new Contents().withTumblingWindow(Count.of(10))).globalGrouping("numbers");
        builder.setBolt("sliding", new Contents().withWindow(Count.of(20), Count.of(10))).globalGrouping("numbers");
        builder.setBolt("sums", new Sums(), 3).fieldsGrouping("numbers", new Fields("key"));

        builder.setSpout("held", numbers());
        builder.setBolt("total", new RunningTotal().withMessageIdField("id").withTumblingWindow(Count.of(20)))
            .globalGrouping("held");
        var names = IntStream.range(0, 5).mapToObj(n -> new Values("key" + n, "name" + n));
        builder.setSpout("names", new Probe.Spout(new Fields("key", "name"), names.toList()));
        var join = new JoinBolt("held", "key").join("names", "key", "held").select("number,name");
        builder.setBolt("join", join.withTumblingWindow(Count.of(COUNT + 5)))
            .globalGrouping("held").globalGrouping("names");

        builder.setSpout("events", new Events());
        var byEvent = new Contents().withWindow(Duration.seconds(10), Duration.seconds(5))
            .withTimestampField("millis").withLateTupleStream("late");
        builder.setBolt("event-time", byEvent).globalGrouping("events");
        // Kryo cannot carry a late tuple, so there must be a task for it in each worker.
        builder.setBolt("late", new Late(), 4).localOrShuffleGrouping("event-time", "late");
        for (String each : List.of("tumbling", "sliding", "join", "event-time")) {
            builder.setBolt(each + "-sink", new Probe.Bolt()).globalGrouping(each);
        }
        return builder.createTopology();
    }

    private static StormTopology streams() {
        var builder = new StreamBuilder();
        var numbers = builder.newStream(numbers(), input -> input.getInteger(0));
        numbers.filter(n -> n % 2 == 1).mapToPair(n -> Pair.of(n % 3, n * n))
            .window(TumblingWindows.of(Count.of(COUNT / 2))).reduceByKey(Integer::sum)
            .to(new Named("squares"));
        numbers.flatMap(n -> Collections.nCopies(n % 4, "word" + n % 5)).mapToPair(word -> Pair.of(word, 1))
            .repartition(2).updateStateByKey(0, Integer::sum).toPairStream()
            .to(new Named("counts"));
        return builder.build();
    }

    /** The Streams API chooses its components' ids, so this notes under a name of its own. */
    static class Named extends Probe.Bolt {
        private final String name;

        Named(String name) {
            this.name = name;
        }

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            super.prepare(conf, context, collector);
            probe = new Probe(conf, name, 0);
        }
    }

    public static void main(String[] args) throws Exception {
        var conf = new Config();
        conf.setNumWorkers(2);
        conf.setFallBackOnJavaSerialization(true); // Storm registers no serializer for its own checkpoint tuples.
        StormSubmitter.submitTopology(args[0], conf, Probe.merged(bolts(), streams()));
    }
}
