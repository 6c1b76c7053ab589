package squall.host;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.storm.daemon.GrouperFactory;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.grouping.LoadAwareCustomStreamGrouping;
import org.apache.storm.grouping.LoadMapping;
import org.apache.storm.grouping.PartialKeyGrouping;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.TupleUtils;

/** Picks a tuple's tasks in the way that the worker has named. See `Method` in multilang/java/messages.py. */
final class Groupings {
    private Groupings() {}

    static Function<List<Object>, List<Integer>> chooser(Task task, Message route) {
        List<Integer> tasks = Collections.unmodifiableList(Message.integers(route.get("targets")));
        List<List<Integer>> singles = new ArrayList<>();
        tasks.forEach(each -> singles.add(Collections.singletonList(each)));
        GlobalStreamId stream = new GlobalStreamId(task.component, route.text("stream"));
        Fields all = task.context.getComponentOutputFields(stream);
        Fields key = new Fields(route.<List<String>>get("fields"));
        int count = tasks.size();
        switch (route.text("method")) {
            case "all":
                return values -> tasks;
            case "shuffle":
                return inTurn(task, singles);
            case "java_hash":
                return values -> singles.get(TupleUtils.chooseTaskIndex(all.select(key, values), count));
            case "java_hash_as_json":
                return values -> singles.get(TupleUtils.chooseTaskIndex(asFromJson(all.select(key, values)), count));
            case "stable_hash":
                return values -> singles.get((int) (Json.stableHash(all.select(key, values)) % count));
            case "stable_partial_key":
                long[] used = new long[count];
                return values -> singles.get(lessUsedOfTwo(Json.stableHash(all.select(key, values)), used));
            case "java_partial_key":
                PartialKeyGrouping partial = new PartialKeyGrouping(key);
                partial.prepare(task.context, stream, new ArrayList<>(tasks));
                return values -> partial.chooseTasks(task.id, values);
            default:
                Grouping declared = task.context.getSources(route.text("bolt")).get(stream);
                LoadAwareCustomStreamGrouping custom = GrouperFactory.mkGrouper(
                    task.context, task.component, stream.get_streamId(), all, declared, tasks, task.conf);
                custom.refreshLoad(new LoadMapping());
                return values -> custom.chooseTasks(task.id, values);
        }
    }

    /** The same as in stream/groupings.py. */
    private static Function<List<Object>, List<Integer>> inTurn(Task task, List<List<Integer>> singles) {
        Collections.shuffle(singles);
        int[] turn = {0};
        return values -> {
            Map<Long, Double> shares = task.shares;
            while (true) {
                turn[0] = (turn[0] + 1) % singles.size();
                List<Integer> chosen = singles.get(turn[0]);
                if (shares.isEmpty() || Math.random() < shares.getOrDefault(chosen.get(0).longValue(), 1.0)) {
                    return chosen;
                }
            }
        };
    }

    /** Gives numbers the types that stream/groupings.py assumes, which matters to their hash codes. */
    private static List<Object> asFromJson(List<?> key) {
        List<Object> plain = new ArrayList<>();
        for (Object each : key) {
            if (each instanceof Long && (Long) each == ((Long) each).intValue()) {
                plain.add(((Long) each).intValue());
            } else if (each instanceof Float) {
                plain.add(Double.valueOf(each.toString()));
            } else {
                plain.add(each instanceof List ? asFromJson((List<?>) each) : each);
            }
        }
        return plain;
    }

    /** The same as in stream/groupings.py. */
    private static int lessUsedOfTwo(long hash, long[] used) {
        int first = (int) (hash % used.length);
        int second = (int) ((first + 1 + hash / used.length % (used.length - 1)) % used.length);
        int chosen = used[first] <= used[second] ? first : second;
        used[chosen]++;
        return chosen;
    }
}
