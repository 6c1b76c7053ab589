package squall.host;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.metric.filter.FilterByMetricName;
import org.apache.storm.metric.util.DataPointExpander;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.ReflectionUtils;

/** One entry of `topology.metrics.consumer.register`: the user's class, and which metrics it wants. */
final class MetricsConsumer {
    final IMetricsConsumer instance;

    private final FilterByMetricName filter;
    private final DataPointExpander expander;

    MetricsConsumer(Map<String, Object> entry) {
        instance = ReflectionUtils.newInstance((String) entry.get("class"));
        filter = new FilterByMetricName(Message.cast(entry.get("whitelist")), Message.cast(entry.get("blacklist")));
        expander = new DataPointExpander(
            ObjectReader.getBoolean(entry.get("expandMapType"), false),
            ObjectReader.getString(entry.get("metricNameSeparator"), "."));
    }

    void handle(IMetricsConsumer.TaskInfo source, List<IMetricsConsumer.DataPoint> points) {
        List<IMetricsConsumer.DataPoint> wanted = new ArrayList<>(expander.expandDataPoints(points));
        wanted.removeIf(point -> !filter.apply(point));
        instance.handleDataPoints(source, wanted);
    }
}
