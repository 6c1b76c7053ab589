package squall.host;

import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.spout.ISpout;
import org.apache.storm.spout.ISpoutOutputCollector;
import org.apache.storm.spout.SpoutOutputCollector;

/** A spout. The worker keeps its ledger, and says in each request how many tuples it wants. */
final class SpoutTask extends Task implements ISpoutOutputCollector {
    // The layout of a root id, as in stream/ledger.py.
    private static final long NEXT_ROOT = 1L << 16;
    private static final long SUSPECT = 1L << 62;
    private static final long REPLAY = 1L << 61;
    private static final int MOST_MARKED = 100_000;
    /** A spout that takes this share of a poll's time for one tuple is waiting for its source. */
    private static final double SLOW_SHARE = 0.2;

    private final boolean isTracking;
    /** The message ids by root. The lock guards this and `marks`. */
    private final Map<Long, Object> pending = new HashMap<>();
    /** The marks for the next root of each message id that has failed. */
    private final Map<Object, Long> marks = new HashMap<>();
    /** The acks and fails of tuples that have no tree. The spout hears of them after its call returns. */
    private final Queue<Runnable> decided = new ConcurrentLinkedQueue<>();
    private long lastRoot;
    private volatile long emitted;
    private boolean isActive;
    // Of the present request, as in `Results` of multilang/batched/messages.py.
    private boolean isDry;
    private boolean isSlow;
    private ISpout spout;

    SpoutTask(Host host, Message setup) {
        super(host, setup);
        isTracking = setup.flag("is_tracking");
        lastRoot = ThreadLocalRandom.current().nextLong(1L << 43) * NEXT_ROOT + id;
    }

    @Override
    void open(Object created) {
        spout = (ISpout) created;
        spout.open(conf, context, new SpoutOutputCollector(this));
    }

    @Override
    void handle(Object work) {
        Message request = (Message) work;
        for (Long root : request.<List<Long>>get("acked")) {
            ack(finish(root, 0));
        }
        request.<Map<Long, List<Long>>>get("failed").forEach(
            (root, failure) -> fail(finish(root, failure.get(0) == Results.CRASHED ? SUSPECT : REPLAY)));
        setActive(request.flag("active") && !host.isStopping);
        long pollNanos = (long) (request.number("poll_secs").doubleValue() * 1e9);
        isDry = isSlow = false;
        if (isActive) {
            poll(request.number("wanted").longValue(), pollNanos);
        }
        tellDecided();
        synchronized (this) {
            results.fields.put("dry", isDry);
            results.fields.put("slow", isSlow);
            addCounters();
            answer();
        }
    }

    private void setActive(boolean wanted) {
        if (wanted != isActive) {
            isActive = wanted;
            if (wanted) {
                spout.activate();
            } else {
                spout.deactivate();
            }
        }
    }

    /** Polls for at most that long, so that acks and a deactivation do not wait behind it. */
    private void poll(long wanted, long nanos) {
        long now = System.nanoTime();
        long deadline = now + nanos;
        long enough = emitted + wanted;
        int room = 0;
        while (emitted < enough && now - deadline < 0 && !isDry && !isSlow) {
            if (router.buffered >= room) {
                if (router.buffered > 0) {
                    flush();
                }
                room = awaitRoom(false, nanos);
                isSlow = room == 0;
                if (isSlow) {
                    return;
                }
                now = System.nanoTime();
            }
            long before = emitted;
            long began = now;
            spout.nextTuple();
            tellDecided();
            now = System.nanoTime();
            isDry = emitted == before;
            isSlow = now - began > SLOW_SHARE * nanos * Math.max(1, emitted - before);
        }
    }

    private void tellDecided() {
        for (Runnable tell = decided.poll(); tell != null; tell = decided.poll()) {
            tell.run();
        }
    }

    private synchronized Object finish(Long root, long mark) {
        Object messageId = pending.remove(root);
        if (mark != 0) {
            if (marks.size() >= MOST_MARKED) {
                marks.clear();
            }
            marks.merge(messageId, mark, (a, b) -> a | b);
        } else if (!marks.isEmpty()) {
            marks.remove(messageId);
        }
        return messageId;
    }

    private void ack(Object messageId) {
        spout.ack(messageId);
        if (!context.getHooks().isEmpty()) {
            new SpoutAckInfo(messageId, id, null).applyOn(context);
        }
    }

    private void fail(Object messageId) {
        spout.fail(messageId);
        new SpoutFailInfo(messageId, id, null).applyOn(context);
    }

    @Override
    void close() {
        setActive(false);
        spout.close();
    }

    @Override
    public List<Integer> emit(String stream, List<Object> values, Object messageId) {
        return afterEmit(stream, values, send(stream, values, messageId, null));
    }

    @Override
    public void emitDirect(int task, String stream, List<Object> values, Object messageId) {
        afterEmit(stream, values, send(stream, values, messageId, task));
    }

    private synchronized List<Integer> send(String stream, List<Object> values, Object messageId, Integer direct) {
        Router.Emit emit = router.route(stream, values, direct);
        emitted++;
        touch();
        if (router.refuses(emit, Input.NO_ROOTS)) {
            decide(stream, messageId, false);
            return Collections.emptyList();
        } else if (messageId == null || !isTracking || emit.tasks.isEmpty()) {
            router.send(emit, Input.NO_ROOTS);
            decide(stream, messageId, true);
        } else {
            lastRoot += NEXT_ROOT;
            Long root = marks.isEmpty() ? lastRoot : lastRoot | marks.getOrDefault(messageId, 0L);
            pending.put(root, messageId);
            long edges = router.send(emit, new long[] {root});
            // The worker's ledger expects roots in the order of their emits.
            Map<String, Map<Long, Long>> opened = results.map("opened");
            opened.computeIfAbsent(stream, name -> new LinkedHashMap<>()).put(root, edges);
        }
        return emit.tasks;
    }

    private void decide(String stream, Object messageId, boolean isAcked) {
        if (messageId != null) {
            count(isAcked ? "acked" : "failed", "", stream, 1);
            decided.add(isAcked ? () -> ack(messageId) : () -> fail(messageId));
            if (Thread.currentThread() != thread) {
                offer((Runnable) this::tellDecided);
            }
        }
    }

    @Override
    public synchronized long getPendingCount() {
        return pending.size();
    }
}
