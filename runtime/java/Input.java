package squall.host;

import java.util.AbstractMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.storm.tuple.Tuple;

/**
 * The trees that one delivered tuple belongs to, and its edge in them.
 *
 * <p>It travels as the map inside the tuple's MessageId. The tuple itself must be a plain TupleImpl,
 * because Storm's persistent windows serialize tuples by their class.
 */
final class Input extends AbstractMap<Long, Long> {
    static final long[] NO_ROOTS = {};

    final long[] roots;
    final long edge;
    final Chunk chunk;
    /** Its position among the inputs from the worker, or -1. */
    long id = -1;
    /** It has been acked or failed, so a further ack, fail or anchor has no effect. */
    boolean isFinished;
    /** In a checkpointed topology, the emits that wait for its ack. */
    List<HeldEmits.Held> held;

    Input(long[] roots, long edge, Chunk chunk) {
        this.roots = roots;
        this.edge = edge;
        this.chunk = chunk;
    }

    static long newEdge() {
        return ThreadLocalRandom.current().nextLong();
    }

    /** Null for a tick, a tuple that the component has made itself, or one that is finished. */
    static Input unfinished(Tuple tuple) {
        Object trees = tuple == null ? null : tuple.getMessageId().getAnchorsToIds();
        return trees instanceof Input && !((Input) trees).isFinished ? (Input) trees : null;
    }

    @Override
    public Set<Map.Entry<Long, Long>> entrySet() {
        Map<Long, Long> edges = new HashMap<>();
        for (long root : roots) {
            edges.put(root, edge);
        }
        return edges.entrySet();
    }
}
