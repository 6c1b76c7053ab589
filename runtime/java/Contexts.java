package squall.host;

import com.codahale.metrics.MetricRegistry;
import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.storm.Config;
import org.apache.storm.Thrift;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.JavaObject;
import org.apache.storm.generated.JavaObjectArg;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;

/** The topology as it was submitted, and the objects through which Storm's classes see it. */
final class Contexts {
    final StormTopology topology;
    final Map<Integer, String> components = new TreeMap<>();
    final StormMetricRegistry stormRegistry = new StormMetricRegistry();
    final MetricRegistry metricRegistry;

    private final Message start;
    private final Map<String, Object> conf;
    private final Map<String, List<Integer>> tasks = new HashMap<>();
    private final Map<String, Map<String, Fields>> fields = new HashMap<>();
    private final Map<String, Object> resources = new HashMap<>();
    private final Map<String, Object> userResources = new ConcurrentHashMap<>();

    Contexts(Message start, Map<String, Object> conf) throws IOException, ReflectiveOperationException {
        this.start = start;
        this.conf = conf;
        byte[] serialized = Files.readAllBytes(Paths.get(start.text("topology_file")));
        topology = Utils.thriftDeserialize(StormTopology.class, serialized);
        start.<Map<Long, String>>get("components").forEach((task, name) -> components.put(task.intValue(), name));
        start.<Map<String, Map<String, List<String>>>>get("fields").forEach((component, streams) -> {
            tasks.put(component, new ArrayList<>());
            fields.put(component, new HashMap<>());
            streams.forEach((stream, names) -> fields.get(component).put(stream, new Fields(names)));
        });
        components.forEach((task, component) -> tasks.get(component).add(task));
        int threads = ObjectReader.getInt(conf.get(Config.TOPOLOGY_WORKER_SHARED_THREAD_POOL_SIZE));
        resources.put(WorkerTopologyContext.SHARED_EXECUTOR, Executors.newFixedThreadPool(threads));
        Field registry = StormMetricRegistry.class.getDeclaredField("registry"); // Storm 2.2 has no getter.
        registry.setAccessible(true);
        metricRegistry = (MetricRegistry) registry.get(stormRegistry);
    }

    /**
     * A public method, for the few whose parameters differ between versions of Storm.
     * Of a worker hook's two `start` methods, this picks the newer, whose parameters sort last.
     */
    static Method method(Class<?> type, String name) throws NoSuchMethodException {
        return Arrays.stream(type.getMethods())
            .filter(each -> each.getName().equals(name))
            .max(Comparator.comparing(each -> Arrays.toString(each.getParameterTypes())))
            .orElseThrow(() -> new NoSuchMethodException(type.getName() + "." + name));
    }

    TopologyContext forTask(
        int task, Map<Integer, Map<Integer, Map<String, IMetric>>> metrics, AtomicBoolean isClosedToNew) {
        return new TopologyContext(
            topology, conf, components, tasks, fields, new HashMap<>(), start.text("topology_id"),
            start.text("code_dir"), start.text("pid_dir"), task, start.number("port").intValue(),
            Message.integers(start.get("local")), resources, userResources, new HashMap<>(), metrics, isClosedToNew,
            stormRegistry);
    }

    /** A WorkerTopologyContext, or the subclass that later versions of Storm give to worker hooks. */
    Object forWorker(Class<?> type) throws ReflectiveOperationException {
        Object[] arguments = {
            topology, conf, components, tasks, fields, start.text("topology_id"), start.text("code_dir"),
            start.text("pid_dir"), start.number("port").intValue(), Message.integers(start.get("local")), resources,
            userResources,
        };
        Constructor<?> any = type.getConstructors()[0];
        return any.newInstance(Arrays.copyOf(arguments, any.getParameterCount()));
    }

    Object instantiate(Task task) {
        boolean isSpout = task instanceof SpoutTask;
        ComponentObject code = isSpout
            ? topology.get_spouts().get(task.component).get_spout_object()
            : topology.get_bolts().get(task.component).get_bolt_object();
        if (code.is_set_serialized_java()) {
            return Utils.getSetComponentObject(code);
        } else if (code.is_set_shell()) {
            return isSpout ? new ShellSpout(code.get_shell()) : new ShellBolt(code.get_shell());
        }
        JavaObject named = code.get_java_object();
        if (!named.get_full_class_name().equals((isSpout ? ShellSpout.class : ShellBolt.class).getName())) {
            return Thrift.instantiateJavaObject(named);
        }
        // Squall's clients name a command of more than two words in this way, which Storm cannot instantiate.
        String[] command = named.get_args_list().stream().map(JavaObjectArg::get_string_arg).toArray(String[]::new);
        return isSpout ? new ShellSpout(command) : new ShellBolt(command);
    }

    List<ByteBuffer> workerHooks() {
        return topology.is_set_worker_hooks() ? topology.get_worker_hooks() : Collections.emptyList();
    }
}
