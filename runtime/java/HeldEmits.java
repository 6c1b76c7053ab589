package squall.host;

import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.Set;

/**
 * In a checkpointed topology, emits wait for the ack of their input, so that a failed attempt leaves
 * no trace. The rules are those of checkpoints/held_emits.py.
 */
final class HeldEmits {
    private static final long MOST_BYTES = 32 << 20;

    private final Set<Held> waiting = new LinkedHashSet<>();
    private long size;

    static final class Held {
        private final long heldAt = System.nanoTime();
        private Runnable send;
        private int size;
        private int anchors;
    }

    void hold(Collection<Input> anchors, Runnable send, int bytes) {
        Held held = new Held();
        held.send = send;
        held.size = bytes + 200;
        held.anchors = anchors.size();
        waiting.add(held);
        size += held.size;
        for (Input anchor : anchors) {
            anchor.held = anchor.held == null ? new ArrayList<>() : anchor.held;
            anchor.held.add(held);
        }
        while (size > MOST_BYTES) {
            finish(waiting.iterator().next(), true);
        }
    }

    /** An emit leaves when any of its anchors is acked, and is dropped when all have failed. */
    void onFinished(Input input, boolean isAcked) {
        for (Held held : input.held) {
            if (isAcked || --held.anchors == 0) {
                finish(held, isAcked);
            }
        }
        input.held = null;
    }

    /** For a bolt that acks very late or never. */
    void releaseOlderThan(long time) {
        while (!waiting.isEmpty() && waiting.iterator().next().heldAt < time) {
            finish(waiting.iterator().next(), true);
        }
    }

    private void finish(Held held, boolean isSent) {
        if (waiting.remove(held)) {
            size -= held.size;
            if (isSent) {
                held.send.run();
            }
            held.send = null;
        }
    }
}
