package squall.host;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;

/**
 * What one task has done since its last flush. The task's lock guards it.
 *
 * <p>The chunks go to other tasks of this JVM. The rest goes to the worker, as the `Results` of
 * multilang/batched/messages.py.
 */
final class Results {
    // The values of `Cause` in stream/ledger.py.
    static final int FAILED = 0;
    static final int CRASHED = 1;
    static final int DROPPED = 4;
    static final int RENEWED = 5;

    final List<Chunk> chunks = new ArrayList<>();
    final List<Batch> batches = new ArrayList<>();
    final Map<Long, Integer> fails = new HashMap<>();
    final Map<String, Object> fields = new HashMap<>();
    final Map<Long, String> exceptions = new HashMap<>();
    int executedChunks;
    /** Roots and edges in turn. Consecutive updates of one root are merged. */
    private long[] acks = new long[32];
    private int ackSize;

    /** Consecutive tuples for a task that only the worker can reach, as in stream/batch.py. */
    static final class Batch {
        final int target;
        final String stream;
        /** Receivers assume that the tuples of a packed batch all have as many values as their stream. */
        boolean mayBePacked = true;
        private final List<byte[]> payloads = new ArrayList<>();
        private final List<long[]> roots = new ArrayList<>();
        private final List<Long> edges = new ArrayList<>();
        private final List<Integer> runs = new ArrayList<>();

        Batch(int target, String stream) {
            this.target = target;
            this.stream = stream;
        }

        /** Returns the new edge, or 0 if the tuple shares that of the tuple before it. */
        long add(byte[] payload, long[] trees) {
            payloads.add(payload);
            int last = runs.size() - 1;
            if (last >= 0 && roots.get(last) == trees) {
                runs.set(last, runs.get(last) + 1);
                return 0;
            }
            long edge = Input.newEdge();
            roots.add(trees);
            edges.add(edge);
            runs.add(1);
            return edge;
        }

        /** The worker fills in the size and the two flags. */
        List<Object> toStruct(int source) {
            if (!mayBePacked) {
                return Arrays.asList(source, target, stream, payloads, roots, edges, 0, false, false, runs);
            }
            ByteBuffer lines = ByteBuffer.allocate(payloads.stream().mapToInt(each -> each.length + 1).sum());
            payloads.forEach(each -> lines.put(each).put((byte) '\n'));
            return Arrays.asList(
                source, target, stream, Collections.emptyList(), roots, edges, 0, false, false, runs,
                lines.array(), payloads.size());
        }
    }

    void ack(long[] roots, long edges) {
        for (long root : roots) {
            if (ackSize > 0 && acks[ackSize - 2] == root) {
                acks[ackSize - 1] ^= edges;
                continue;
            } else if (ackSize == acks.length) {
                acks = Arrays.copyOf(acks, 2 * ackSize);
            }
            acks[ackSize++] = root;
            acks[ackSize++] = edges;
        }
    }

    void forEachAck(BiConsumer<Long, Long> action) {
        for (int i = 0; i < ackSize; i += 2) {
            action.accept(acks[i], acks[i + 1]);
        }
    }

    void fail(long[] roots, int cause) {
        for (long root : roots) {
            fails.merge(root, cause, (first, second) -> first == RENEWED ? second : first);
        }
    }

    List<Object> list(String field) {
        return Message.cast(fields.computeIfAbsent(field, name -> new ArrayList<>()));
    }

    <K, V> Map<K, V> map(String field) {
        return Message.cast(fields.computeIfAbsent(field, name -> new HashMap<>()));
    }

    void answer() {
        fields.merge("answered", 1, (before, one) -> (Integer) before + 1);
    }

    /** Null if there is nothing to say. */
    byte[] toFrame(int task) {
        for (Batch batch : batches) {
            list("batches").add(batch.toStruct(task));
        }
        return fields.isEmpty() ? null : MessagePack.frame(fields);
    }
}
