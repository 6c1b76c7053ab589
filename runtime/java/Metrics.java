package squall.host;

import com.codahale.metrics.Counting;
import com.codahale.metrics.Gauge;
import com.codahale.metrics.Metered;
import com.codahale.metrics.Metric;
import com.codahale.metrics.Sampling;
import com.codahale.metrics.Snapshot;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metric.api.IMetricsConsumer.DataPoint;
import org.apache.storm.utils.ObjectReader;

/** Reads the metrics that one task has registered, by either of Storm's two interfaces. */
final class Metrics implements Runnable {
    private static final int REGISTRY_SECS = 5;

    /** By period in seconds, task and name. Storm's context fills it. */
    final Map<Integer, Map<Integer, Map<String, IMetric>>> registered = new HashMap<>();
    final AtomicBoolean isClosedToNew = new AtomicBoolean();

    private final Task task;
    /** How often metrics consumers get the registry's metrics, in seconds. 0 if they do not. */
    private final int consumedEvery;
    private final AtomicBoolean isQueued = new AtomicBoolean();
    private volatile long seconds;
    private long readAt;

    Metrics(Task task) {
        this.task = task;
        boolean isConsumed = ObjectReader.getBoolean(task.conf.get("topology.enable.v2.metrics.tick"), false);
        int period = ObjectReader.getInt(task.conf.get("topology.v2.metrics.tick.interval.seconds"), 60);
        consumedEvery = isConsumed ? period : 0;
    }

    /** As on Storm, the task's own thread reads them, because they need not be safe for another. */
    void pulse() {
        seconds++;
        boolean mayBeDue = seconds % REGISTRY_SECS == 0 || consumedEvery > 0 || !registered.isEmpty();
        if (mayBeDue && !isQueued.getAndSet(true)) {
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
            inRegistry().forEach((name, metric) -> report(name, valueOf(metric)));
        }
        if (consumedEvery > 0 && now / consumedEvery > readAt / consumedEvery) {
            List<DataPoint> points = new ArrayList<>();
            inRegistry().forEach((name, metric) -> addPoints(points, name, metric));
            task.host.hooks.consume(task, consumedEvery, points);
        }
        readAt = now;
    }

    private void readPeriodic(int period, Map<String, IMetric> metrics) {
        List<DataPoint> points = new ArrayList<>();
        metrics.forEach((name, metric) -> {
            Object value = metric.getValueAndReset();
            if (value != null) {
                points.add(new DataPoint(name, value));
                report(name, value);
            }
        });
        task.host.hooks.consume(task, period, points);
    }

    /** Storm ends each name with the task, the worker's port, a hyphen and the component's own name for it. */
    private Map<String, Metric> inRegistry() {
        String mark = "." + task.id + "." + task.context.getThisWorkerPort() + "-";
        Map<String, Metric> own = new HashMap<>();
        task.host.contexts.metricRegistry.getMetrics().forEach((name, metric) -> {
            if (name.contains(mark)) {
                own.put(name.substring(name.indexOf(mark) + mark.length()), metric);
            }
        });
        return own;
    }

    /** The names and units are those that Storm gives its consumers. It takes all samples for nanoseconds. */
    private static void addPoints(List<DataPoint> points, String name, Metric metric) {
        if (metric instanceof Sampling) {
            Snapshot samples = ((Sampling) metric).getSnapshot();
            double[] values = {
                samples.getMin(), samples.getMax(), samples.getMean(), samples.getStdDev(), samples.getValue(0.5),
                samples.getValue(0.75), samples.getValue(0.95), samples.getValue(0.98), samples.getValue(0.99),
                samples.getValue(0.999),
            };
            addEach(points, name, "min max mean stddev p50 p75 p95 p98 p99 p999", values, 1e-6);
        }
        if (metric instanceof Metered) {
            Metered meter = (Metered) metric;
            double[] values = {
                meter.getOneMinuteRate(), meter.getFiveMinuteRate(), meter.getFifteenMinuteRate(), meter.getMeanRate(),
            };
            addEach(points, name, "m1_rate m5_rate m15_rate mean_rate", values, 1);
        }
        boolean isSingle = !(metric instanceof Sampling || metric instanceof Metered);
        Object value = isSingle ? valueOf(metric) : ((Counting) metric).getCount();
        if (value instanceof Number) {
            points.add(new DataPoint(isSingle ? name : name + ".count", value));
        }
    }

    private static void addEach(List<DataPoint> points, String name, String suffixes, double[] values, double scale) {
        int index = 0;
        for (String suffix : suffixes.split(" ")) {
            points.add(new DataPoint(name + "." + suffix, values[index++] * scale));
        }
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
