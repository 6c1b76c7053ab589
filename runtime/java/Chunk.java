package squall.host;

import java.util.ArrayList;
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

    Input add(List<Object> values, long[] roots, long edge) {
        Input input = new Input(roots, edge, this);
        tuples.add(new TupleImpl(target.context, values, component, source, stream, MessageId.makeId(input)));
        return input;
    }
}
