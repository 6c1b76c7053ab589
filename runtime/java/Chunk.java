package squall.host;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.storm.tuple.MessageId;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.TupleImpl;

/** Consecutive tuples from one task to a bolt of this JVM, on one stream. */
final class Chunk {
    final BoltTask target;
    final int source;
    final String component;
    final String stream;
    /** The bolt drops this list when it begins, so that a tuple which it keeps does not keep the rest. */
    List<Tuple> tuples = new ArrayList<>();
    long offeredAt;
    long begunAt;

    Chunk(BoltTask target, int source, String component, String stream) {
        this.target = target;
        this.source = source;
        this.component = component;
        this.stream = stream;
    }

    /**
     * Reads a `Batch` of stream/batch.py, whose first tuple is at position `first` among the bolt's inputs.
     * The tuples of a run get edges whose XOR is the run's edge.
     */
    static Chunk ofBatch(BoltTask target, List<Object> batch, long first) {
        int source = ((Long) batch.get(0)).intValue();
        Chunk chunk = new Chunk(target, source, target.host.contexts.components.get(source), (String) batch.get(2));
        List<byte[]> lines = Message.cast(batch.get(3));
        List<List<Long>> trees = Message.cast(batch.get(4));
        List<Long> edges = Message.cast(batch.get(5));
        List<Long> runs = Message.cast(batch.get(9));
        byte[] packed = (byte[]) batch.get(10);
        for (int run = 0, start = 0; run < trees.size(); run++) {
            long[] roots = new long[trees.get(run).size()];
            Arrays.setAll(roots, trees.get(run)::get);
            long rest = edges.get(run);
            for (long left = runs.isEmpty() ? 1 : runs.get(run); left > 0; left--) {
                int index = chunk.tuples.size();
                List<Object> values;
                if (packed.length == 0) {
                    values = target.payloads.decode(lines.get(index), 0, lines.get(index).length);
                } else {
                    int end = start;
                    while (packed[end] != '\n') {
                        end++;
                    }
                    values = target.payloads.decode(packed, start, end);
                    start = end + 1;
                }
                long edge = left == 1 ? rest : Input.newEdge();
                rest ^= edge;
                chunk.add(values, roots, edge).id = first + index;
            }
        }
        return chunk;
    }

    Input add(List<Object> values, long[] roots, long edge) {
        Input input = new Input(roots, edge, this);
        tuples.add(new TupleImpl(target.context, values, component, source, stream, MessageId.makeId(input)));
        return input;
    }
}
