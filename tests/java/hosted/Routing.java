import java.util.*;
import java.util.stream.IntStream;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.topology.*;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.TupleUtils;

/** The part of {@link Core} with every grouping, and with the ways to anchor, ack and fail. */
public class Routing {
    static final int COUNT = 60;

    /** A message id that nothing could serialize. */
    record Ticket(int number) {}

    static class Numbers extends Probe.Spout {
        private transient TopologyContext context;

        Numbers() {
            super(new Fields("number", "key"),
                IntStream.range(0, COUNT).mapToObj(n -> new Values(n, "cl\u00e9 " + n % 7)).toList());
        }

        public void open(Map conf, TopologyContext context, SpoutOutputCollector collector) {
            super.open(conf, context, collector);
            this.context = context;
            probe.note("tasks", context.getTaskToComponent());
            probe.note("life", "open");
        }

        void send(Values row) {
            int number = (Integer) row.get(0);
            probe.note("sent to", List.of(number, collector.emit(row, new Ticket(number))));
            collector.emitDirect(context.getComponentTasks("direct").get(number / 20), "chosen", row);
        }

        public void ack(Object id) {
            super.ack(((Ticket) id).number());
        }

        public void fail(Object id) {
            super.fail(((Ticket) id).number());
        }

        public void activate() {
            probe.note("life", "activate");
        }

        public void deactivate() {
            probe.note("life", "deactivate");
        }

        public void close() {
            probe.note("life", "close");
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            super.declareOutputFields(declarer);
            declarer.declareStream("chosen", true, new Fields("number", "key"));
        }
    }

    static class Sink extends Probe.Bolt {
        Object describe(Tuple input) {
            return input.getIntegerByField("number");
        }

        public void cleanup() {
            probe.note("life", "cleanup");
        }
    }

    /** Sends a number to no task, to one or to two, by its remainder. */
    static class ByRemainder implements CustomStreamGrouping {
        private List<Integer> tasks;

        public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> tasks) {
            this.tasks = tasks.stream().sorted().toList();
        }

        public List<Integer> chooseTasks(int sender, List<Object> values) {
            return tasks.subList(0, (Integer) values.get(0) % 3);
        }
    }

    /** Fails every tenth number, and reports one error. */
    static class Picky extends BaseBasicBolt {
        public void execute(Tuple input, BasicOutputCollector collector) {
            int number = input.getInteger(0);
            if (number == 1) {
                collector.reportError(new IllegalStateException("a complaint"));
            }
            if (number % 10 == 0) {
                throw new FailedException();
            }
            collector.emit(new Values(number, number * number));
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("number", "square"));
        }
    }

    /** Holds its tuples until a tick, and then emits each pair of them, anchored to both. */
    static class Pairs extends Probe.Bolt {
        private final Deque<Tuple> held = new ArrayDeque<>();

        Pairs() {
            super("even", "odd");
        }

        public void execute(Tuple input) {
            if (!TupleUtils.isTick(input)) {
                held.add(input);
                return;
            }
            probe.note("tick", List.of(input.getSourceComponent(), input.getSourceTask(), input.getValues()));
            while (held.size() >= 2) {
                List<Tuple> pair = List.of(held.poll(), held.poll());
                collector.emit(pair, new Values(pair.get(0).getValue(0), pair.get(1).getValue(0)));
                pair.forEach(collector::ack);
            }
        }

        public Map<String, Object> getComponentConfiguration() {
            return Map.of("topology.tick.tuple.freq.secs", 1);
        }
    }

    /** Fails the pair of 42 and 43. */
    static class Judge extends Probe.Bolt {
        public void execute(Tuple input) {
            if (input.getInteger(0) == 42) {
                collector.fail(input);
            } else {
                super.execute(input);
            }
        }
    }

    static void addTo(TopologyBuilder builder) {
        var key = new Fields("key");
        builder.setSpout("spout", new Numbers());
        builder.setBolt("fields", new Sink(), 2).setNumTasks(3).fieldsGrouping("spout", key);
        builder.setBolt("all", new Sink(), 2).allGrouping("spout");
        builder.setBolt("global", new Sink(), 2).globalGrouping("spout");
        builder.setBolt("direct", new Sink(), 3).directGrouping("spout", "chosen");
        builder.setBolt("custom", new Sink(), 2).customGrouping("spout", new ByRemainder());
        builder.setBolt("partial", new Sink(), 3).partialKeyGrouping("spout", key);
        builder.setBolt("shuffle", new Sink(), 2).shuffleGrouping("spout");
        builder.setBolt("local", new Sink(), 2).localOrShuffleGrouping("spout");
        builder.setBolt("none", new Sink(), 2).noneGrouping("spout");
        builder.setBolt("picky", new Picky(), 2).fieldsGrouping("spout", key);
        builder.setBolt("squares", new Probe.Bolt()).shuffleGrouping("picky");
        builder.setBolt("pairs", new Pairs()).shuffleGrouping("spout");
        builder.setBolt("judge", new Judge(), 2).shuffleGrouping("pairs");
    }
}
