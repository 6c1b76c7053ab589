import com.codahale.metrics.Counter;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.blobstore.BlobStoreAclHandler;
import org.apache.storm.generated.SettableBlobMeta;
import org.apache.storm.hooks.BaseTaskHook;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.hooks.info.*;
import org.apache.storm.metric.api.CountMetric;
import org.apache.storm.task.*;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.Utils;

/** One topology on two workers, with all that needs no window, no state and no DRPC server. */
public class Core {
    public static class TaskHook extends BaseTaskHook {
        private Probe probe;

        public void prepare(Map conf, TopologyContext context) {
            probe = new Probe(conf, context);
        }

        public void emit(EmitInfo info) {
            if (info.stream.equals("default")) {
                probe.note("hook emit", info.values.get(0));
            }
        }

        public void spoutAck(SpoutAckInfo info) {
            probe.note("hook ack", info.messageId);
        }

        public void spoutFail(SpoutFailInfo info) {
            probe.note("hook fail", info.messageId);
        }

        public void boltExecute(BoltExecuteInfo info) {
            noteInput("hook execute", info.tuple);
        }

        public void boltAck(BoltAckInfo info) {
            noteInput("hook ack", info.tuple);
        }

        public void boltFail(BoltFailInfo info) {
            noteInput("hook fail", info.tuple);
        }

        private void noteInput(String event, Tuple input) {
            if (input.getSourceStreamId().equals("default")) {
                probe.note(event, input.getValue(0));
            }
        }
    }

    /** It is a proxy, because the type of the context that `start` takes differs between versions of Storm. */
    static class WorkerHook implements InvocationHandler, Serializable {
        static volatile Probe probe; // Storm calls `shutdown` on another copy of the hook.

        static IWorkerHook create() {
            Class<?>[] types = {IWorkerHook.class};
            return (IWorkerHook) Proxy.newProxyInstance(Core.class.getClassLoader(), types, new WorkerHook());
        }

        public Object invoke(Object proxy, Method method, Object[] args) {
            if (method.getName().equals("start")) {
                probe = new Probe((Map) args[0], "worker", ((WorkerTopologyContext) args[1]).getThisWorkerPort());
            }
            probe.note("life", method.getName());
            return null;
        }
    }

    /** Notes what its JVM was given, adds a hook to itself, and adds up its numbers in each kind of metric. */
    static class Inspector extends Probe.Bolt {
        private transient CountMetric sum;
        private transient Counter total;

        public void prepare(Map conf, TopologyContext context, OutputCollector collector) {
            super.prepare(conf, context, collector);
            sum = context.registerMetric("sum", new CountMetric(), 1);
            total = context.registerCounter("total");
            context.addTaskHook(new BaseTaskHook() {
                public void boltAck(BoltAckInfo info) {
                    probe.note("own hook", info.tuple.getValue(0));
                }
            });
            probe.note("given", Map.of(
                "blob", read(Path.of("words.txt")),
                "libraries", List.of(resource("jar.txt"), resource("artifact.txt"), resource("classpath.txt")),
                "option", System.getProperty("test.option", ""),
                "variable", System.getenv().getOrDefault("TEST_VARIABLE", ""),
                "heap", Runtime.getRuntime().maxMemory() >> 20,
                "hook has started", WorkerHook.probe != null,
                "own setting", conf.get("test.setting"),
                "default setting", conf.get("topology.trident.batch.emit.interval.millis"),
                "id", context.getStormId(),
                "port", context.getThisWorkerPort()));
        }

        public void execute(Tuple input) {
            sum.incrBy(input.getInteger(0));
            total.inc(input.getInteger(0));
            collector.ack(input);
        }

        private static String read(Path path) {
            try {
                return Files.readString(path);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        private static String resource(String name) {
            var stream = Inspector.class.getResourceAsStream(name);
            return stream == null ? "" : new Scanner(stream).nextLine();
        }
    }

    private static void createBlob(String key, String text) throws Exception {
        var store = Utils.getClientBlobStore(Utils.readStormConfig());
        try (var blob = store.createBlob(key, new SettableBlobMeta(BlobStoreAclHandler.WORLD_EVERYTHING))) {
            blob.write(text.getBytes());
        }
        store.shutdown();
    }

    public static void main(String[] args) throws Exception {
        var builder = new TopologyBuilder();
        var conf = new Config();
        Routing.addTo(builder);
        Shells.addTo(builder);
        Serializers.addTo(builder, conf);
        builder.addWorkerHook(WorkerHook.create());
        builder.setBolt("inspector", new Inspector()).shuffleGrouping("spout").addConfiguration("test.setting", "own");

        createBlob(args[0] + "-words", "from a blob");
        conf.put(Config.TOPOLOGY_BLOBSTORE_MAP, Map.of(args[0] + "-words", Map.of("localname", "words.txt")));
        conf.put(Config.TOPOLOGY_AUTO_TASK_HOOKS, List.of(TaskHook.class.getName()));
        conf.registerMetricsConsumer(SumConsumer.class, "consumer", 1);
        conf.setEnvironment(Map.of("TEST_VARIABLE", "set"));
        conf.put(Config.TOPOLOGY_WORKER_CHILDOPTS, "-Xmx200m -Dtest.option=%TOPOLOGY-ID%:%WORKER-PORT%");
        conf.put("test.setting", "the topology's");
        conf.setNumWorkers(2);
        StormSubmitter.submitTopology(args[0], conf, builder.createTopology());
    }
}
