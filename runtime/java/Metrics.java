package squall.host;

import com.codahale.metrics.Counting;
import com.codahale.metrics.Gauge;
import com.codahale.metrics.Metric;
import com.codahale.metrics.MetricRegistry;
import com.codahale.metrics.Sampling;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metric.api.IMetricsConsumer;

/** Reads the metrics that one task has registered, by either of Storm's two interfaces. */
final class Metrics implements Runnable {
    private static final int REGISTRY_SECS = 5;

    /** By period in seconds, task and name. Storm's context fills it. */
    final Map<Integer, Map<Integer, Map<String, IMetric>>> registered = new HashMap<>();
    final AtomicBoolean isClosedToNew = new AtomicBoolean();

    private final Task task;
    private final AtomicBoolean isQueued = new AtomicBoolean();
    private volatile long seconds;
    private long readAt;

    Metrics(Task task) {
        this.task = task;
    }

    /** As on Storm, the task's own thread reads them, because they need not be safe for another. */
    void pulse() {
        seconds++;
        if ((seconds % REGISTRY_SECS == 0 || !registered.isEmpty()) && !isQueued.getAndSet(true)) {
            task.offer(this);
        }
    }

    @Override
    public void run() {
        isQueued.set(false);
        long now = seconds;
        registered.forEach((period, byTask) -> {
            if (now / period > readAt / period) {
                readPeriodic(period, byTask.get(task.id));
            }
        });
        if (now / REGISTRY_SECS > readAt / REGISTRY_SECS) {
            readRegistry(task.host.contexts.metricRegistry);
        }
        readAt = now;
    }

    private void readPeriodic(int period, Map<String, IMetric> metrics) {
        List<IMetricsConsumer.DataPoint> points = new ArrayList<>();
        metrics.forEach((name, metric) -> {
            Object value = metric.getValueAndReset();
            if (value != null) {
                points.add(new IMetricsConsumer.DataPoint(name, value));
                report(name, value);
            }
        });
        if (!points.isEmpty()) {
            task.host.hooks.consume(task, period, points);
        }
    }

    /** Storm ends each name with the task, the worker's port, a hyphen and the component's own name for it. */
    private void readRegistry(MetricRegistry registry) {
        String mark = "." + task.id + "." + task.context.getThisWorkerPort() + "-";
        registry.getMetrics().forEach((name, metric) -> {
            if (name.contains(mark)) {
                report(name.substring(name.indexOf(mark) + mark.length()), valueOf(metric));
            }
        });
    }

    private static Object valueOf(Metric metric) {
        if (metric instanceof Sampling) {
            Map<String, Object> summary = new HashMap<>();
            summary.put("count", ((Counting) metric).getCount());
            summary.put("mean", ((Sampling) metric).getSnapshot().getMean());
            summary.put("p99", ((Sampling) metric).getSnapshot().get99thPercentile());
            return summary;
        }
        try {
            return metric instanceof Gauge ? ((Gauge<?>) metric).getValue() : ((Counting) metric).getCount();
        } catch (RuntimeException error) {
            // Storm reads a gauge only if it has a reporter, so this is no reason to crash.
            return error.toString();
        }
    }

    private void report(String name, Object value) {
        byte[] json = Json.forDisplay(value);
        synchronized (task) {
            task.results.map("metrics").put(name, json);
            task.touch();
        }
    }
}
