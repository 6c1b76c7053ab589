import java.util.Collection;
import java.util.Map;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.task.IErrorReporter;
import org.apache.storm.task.TopologyContext;

/** Notes each metric named `sum`. Storm cannot register a nested class as a consumer. */
public class SumConsumer implements IMetricsConsumer {
    private Probe probe;

    public void prepare(Map conf, Object argument, TopologyContext context, IErrorReporter errors) {
        probe = new Probe(conf, (String) argument, 0);
    }

    public void handleDataPoints(TaskInfo task, Collection<DataPoint> points) {
        for (DataPoint each : points) {
            if (each.name.equals("sum")) {
                probe.note(task.srcComponentId, each.value);
            }
        }
    }

    public void cleanup() {}
}
