package squall.host;

import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.storm.Config;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.task.IErrorReporter;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.utils.Utils;

/** The user's code that belongs to the whole JVM: worker hooks, metrics consumers and metrics reporters. */
final class Hooks {
    private static final int MOST_WAITING_REPORTS = 1000;

    private final Host host;
    private final List<IWorkerHook> workerHooks = new ArrayList<>();
    private final List<MetricsConsumer> consumers = new ArrayList<>();
    private final IErrorReporter errors;
    /** A slow consumer holds up no task. As on Storm, its oldest reports are dropped. */
    private final ThreadPoolExecutor consuming = new ThreadPoolExecutor(
        1, 1, 0, TimeUnit.SECONDS, new LinkedBlockingQueue<>(MOST_WAITING_REPORTS),
        new ThreadPoolExecutor.DiscardOldestPolicy());

    Hooks(Host host) {
        this.host = host;
        errors = error -> host.channel.note(0, "error", Logs.stackTrace(error));
    }

    void start(int port) throws ReflectiveOperationException {
        if (hasReporters()) {
            Method start = Contexts.method(StormMetricRegistry.class, "start");
            Class<?> type = start.getParameterTypes()[1]; // a DaemonType in older versions, and later the port
            Object second = type.isEnum() ? type.getField("WORKER").get(null) : port;
            start.invoke(host.contexts.stormRegistry, host.conf, second);
        }
        for (ByteBuffer serialized : host.contexts.workerHooks()) {
            IWorkerHook hook = Utils.javaDeserialize(Utils.toByteArray(serialized), IWorkerHook.class);
            Method start = Contexts.method(IWorkerHook.class, "start");
            start.invoke(hook, host.conf, host.contexts.forWorker(start.getParameterTypes()[1]));
            workerHooks.add(hook);
        }
        for (Map<String, Object> entry : entries(Config.TOPOLOGY_METRICS_CONSUMER_REGISTER)) {
            MetricsConsumer consumer = new MetricsConsumer(entry);
            TopologyContext context = host.contexts.forTask(-1, new HashMap<>(), new AtomicBoolean());
            consumer.instance.prepare(host.conf, entry.get("argument"), context, errors);
            consumers.add(consumer);
            consuming.prestartCoreThread(); // If a task started it, its output would go to that task's log.
        }
    }

    private boolean hasReporters() {
        return !entries("topology.metrics.reporters").isEmpty() || !entries("storm.metrics.reporters").isEmpty();
    }

    private List<Map<String, Object>> entries(String key) {
        return host.conf.get(key) == null ? Collections.emptyList() : Message.cast(host.conf.get(key));
    }

    void consume(Task task, int period, List<IMetricsConsumer.DataPoint> points) {
        if (points.isEmpty()) {
            return;
        }
        IMetricsConsumer.TaskInfo source = new IMetricsConsumer.TaskInfo(
            host.hostname, task.context.getThisWorkerPort(), task.component, task.id,
            System.currentTimeMillis() / 1000, period);
        consumers.forEach(each -> consuming.execute(() -> reportingErrors(() -> each.handle(source, points))));
    }

    void stop() {
        workerHooks.forEach(hook -> reportingErrors(hook::shutdown));
        consumers.forEach(consumer -> reportingErrors(consumer.instance::cleanup));
        if (hasReporters()) {
            reportingErrors(host.contexts.stormRegistry::stop);
        }
    }

    private void reportingErrors(Runnable code) {
        try {
            code.run();
        } catch (RuntimeException error) {
            errors.reportError(error);
        }
    }
}
