package squall.host;

import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.storm.Constants;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.BoltExecuteInfo;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.task.IBolt;
import org.apache.storm.task.IOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.TupleImpl;
import org.apache.storm.tuple.Values;

/**
 * A bolt. Its inputs are the worker's batches, and chunks from the other tasks of this JVM.
 *
 * <p>An emit's edges go into its trees at once, and not with the ack of its anchor as on Storm. That
 * is safe, because the anchor's own edge keeps each tree open, and its ack is sent no earlier.
 */
final class BoltTask extends Task implements IOutputCollector {
    /** The mark of a checkpointed record among the roots, as in stream/ledger.py. */
    private static final long TAG = 1L << 60;
    // The values of `Verdict` in checkpoints/retries.py.
    private static final int RAISED = 0;
    private static final int FAILED = 1;

    final List<Task> senders = new CopyOnWriteArrayList<>();
    /** The tuples in its chunks, and how many make it full. */
    final AtomicInteger queued = new AtomicInteger();
    volatile int limit;

    private final HeldEmits heldEmits = new HeldEmits();
    private final QueueLimit queueLimit = new QueueLimit();
    private final long timeoutNanos;
    private IBolt bolt;
    /** How many tuples it may emit before it must look for room downstream again. */
    private int room;
    private volatile boolean hasFlushed;
    /** Consecutive acks of one chunk are counted together. */
    private Chunk ackedChunk;
    private int acks;
    // The timer reads these without the lock, where a late value does no harm.
    private long consumed; // tuples from the worker
    private Tuple current;
    private long steps; // signs of life
    private long stepsAtPulse;
    private int stuckSecs;

    BoltTask(Host host, Message setup) {
        super(host, setup);
        timeoutNanos = (long) (setup.number("message_timeout").doubleValue() * 1e9);
    }

    @Override
    void open(Object created) {
        bolt = (IBolt) created;
        bolt.prepare(conf, context, new OutputCollector(this));
        limit = 1;
        senders.forEach(Task::wake);
    }

    @Override
    void close() {
        bolt.cleanup();
    }

    void offerChunk(Chunk chunk) {
        chunk.offeredAt = System.nanoTime();
        queued.addAndGet(chunk.tuples.size());
        offer(chunk);
    }

    @Override
    void handle(Object work) {
        if (host.isStopping) {
            return;
        } else if (work instanceof Chunk) {
            executeChunk((Chunk) work);
            return;
        }
        Message request = (Message) work;
        for (List<Object> batch : request.<List<List<Object>>>get("batches")) {
            long first = consumed;
            executeAll(Chunk.ofBatch(this, batch, first), false);
            synchronized (this) {
                results.map("unfinished").put(first, 0);
            }
        }
        if (request.flag("tick")) {
            tick();
        }
        answer();
    }

    private void tick() {
        Number secs = setup.number("tick_secs"); // Unlike Storm's, it may be a fraction.
        Values period = new Values(secs.doubleValue() == secs.intValue() ? Integer.valueOf(secs.intValue()) : secs);
        long began = System.nanoTime();
        execute(new TupleImpl(context, period, Constants.SYSTEM_COMPONENT_ID, -1, Constants.SYSTEM_TICK_STREAM_ID));
        synchronized (this) {
            results.fields.put("tick_secs", (System.nanoTime() - began) / 1e9);
        }
    }

    private void executeChunk(Chunk chunk) {
        int count = chunk.tuples.size();
        long working = executeAll(chunk, true);
        limit = queueLimit.afterChunk(count, chunk.offeredAt, System.nanoTime());
        synchronized (this) {
            count("executed", chunk.component, chunk.stream, count);
            count("execute_secs", chunk.component, chunk.stream, working / 1e9);
            results.executedChunks++;
            touch();
            if (inbox.isEmpty()) {
                flush();
            }
        }
        if (queued.addAndGet(-count) < limit) {
            for (Task sender : senders) {
                if (sender.isHeldBack) {
                    sender.wake();
                }
            }
        }
    }

    /** Returns the nanoseconds that it took, apart from waiting for room. The worker paces its own batches. */
    private long executeAll(Chunk chunk, boolean isLocal) {
        List<Tuple> tuples = chunk.tuples;
        chunk.tuples = null;
        long began = chunk.begunAt = System.nanoTime();
        for (int i = 0; i < tuples.size() && !host.isStopping; i++) {
            if (i == 0 || hasFlushed || router.buffered >= room) {
                long before = System.nanoTime();
                if (router.buffered >= Math.max(1, room)) {
                    flush();
                }
                hasFlushed = false;
                room = awaitRoom(isLocal, Long.MAX_VALUE);
                began += System.nanoTime() - before;
            }
            execute(tuples.get(i));
            if (!isLocal) {
                consumed++;
            }
        }
        return System.nanoTime() - began;
    }

    private void execute(Tuple tuple) {
        boolean isHooked = !context.getHooks().isEmpty();
        long began = isHooked ? System.nanoTime() : 0;
        current = tuple;
        reported = "";
        steps++;
        try {
            bolt.execute(tuple);
        } catch (Exception error) {
            onException(Input.unfinished(tuple), error);
        }
        current = null;
        if (isHooked) {
            new BoltExecuteInfo(tuple, id, (System.nanoTime() - began) / 1_000_000).applyOn(context);
        }
        if (host.isCheckpointed) {
            forgetIfUntracked(Input.unfinished(tuple));
        }
    }

    /** With checkpoints the worker retries the tuple, and then sets it aside. Otherwise the JVM exits, as on Storm. */
    private void onException(Input input, Exception error) {
        String reason = Logs.stackTrace(error);
        reported = error.toString();
        if (host.isCheckpointed && input != null && !host.isStopping) {
            reportError(error);
            finish(input, Results.FAILED, RAISED, reason);
            return;
        } else if (input != null && !host.isStopping) {
            finish(input, Results.CRASHED, RAISED, reason);
            flush();
        }
        host.crash(this, error);
    }

    /** A bolt need never ack an untracked input, so the worker must not keep it. */
    private synchronized void forgetIfUntracked(Input input) {
        if (input != null && input.roots.length == 0) {
            addSpan("forgotten", input.id);
        }
    }

    private void addSpan(String field, long position) {
        List<Object> spans = results.list(field);
        long[] last = spans.isEmpty() ? null : (long[]) spans.get(spans.size() - 1);
        if (last != null && last[1] == position) {
            last[1]++;
        } else {
            spans.add(new long[] {position, position + 1});
        }
    }

    @Override
    public List<Integer> emit(String stream, Collection<Tuple> anchors, List<Object> values) {
        return afterEmit(stream, values, send(stream, anchors, values, null));
    }

    @Override
    public void emitDirect(int task, String stream, Collection<Tuple> anchors, List<Object> values) {
        afterEmit(stream, values, send(stream, anchors, values, task));
    }

    private synchronized List<Integer> send(
        String stream, Collection<Tuple> anchors, List<Object> values, Integer direct) {
        Collection<Input> inputs = unfinished(anchors);
        long[] roots = rootsOf(inputs);
        Router.Emit emit = router.route(stream, values, direct);
        steps++;
        touch();
        if (router.refuses(emit, roots)) {
            String reason = "It led to a tuple over topology.max.tuple.bytes.";
            inputs.forEach(input -> finish(input, Results.FAILED, RAISED, reason));
            return Collections.emptyList();
        } else if (host.isCheckpointed && areRecords(roots)) {
            heldEmits.hold(inputs, () -> router.send(emit, roots), emit.size());
        } else {
            results.ack(roots, router.send(emit, roots));
        }
        return emit.tasks;
    }

    private static boolean areRecords(long[] roots) {
        return roots.length > 0 && Arrays.stream(roots).allMatch(root -> (root & TAG) != 0);
    }

    private static Collection<Input> unfinished(Collection<Tuple> anchors) {
        if (anchors == null || anchors.size() <= 1) {
            Input only = anchors == null || anchors.isEmpty() ? null : Input.unfinished(anchors.iterator().next());
            return only == null ? Collections.emptyList() : Collections.singletonList(only);
        }
        Set<Input> inputs = Collections.newSetFromMap(new IdentityHashMap<>());
        anchors.forEach(anchor -> inputs.add(Input.unfinished(anchor)));
        inputs.remove(null);
        return inputs;
    }

    private static long[] rootsOf(Collection<Input> inputs) {
        if (inputs.size() <= 1) {
            return inputs.isEmpty() ? Input.NO_ROOTS : inputs.iterator().next().roots;
        }
        return inputs.stream().flatMapToLong(input -> Arrays.stream(input.roots)).distinct().toArray();
    }

    @Override
    public void ack(Tuple tuple) {
        Input input;
        synchronized (this) {
            if ((input = Input.unfinished(tuple)) == null) {
                return;
            }
            input.isFinished = true;
            results.ack(input.roots, input.edge);
            if (ackedChunk != input.chunk) {
                countAcks();
                ackedChunk = input.chunk;
            }
            acks++;
            steps++;
            if (input.held != null) {
                heldEmits.onFinished(input, true);
            }
            if (host.isCheckpointed) {
                addSpan("passed", input.id);
            }
            touch();
        }
        if (!context.getHooks().isEmpty()) {
            new BoltAckInfo(tuple, id, millisSince(input)).applyOn(context);
        }
    }

    private static long millisSince(Input input) {
        return (System.nanoTime() - input.chunk.begunAt) / 1_000_000;
    }

    @Override
    public void fail(Tuple tuple) {
        Input input = Input.unfinished(tuple);
        if (input != null) {
            finish(input, Results.FAILED, FAILED, "The bolt failed it.");
            new BoltFailInfo(tuple, id, millisSince(input)).applyOn(context);
        }
    }

    private synchronized void finish(Input input, int cause, int verdict, String reason) {
        input.isFinished = true;
        results.fail(input.roots, cause);
        for (long root : reported.isEmpty() ? Input.NO_ROOTS : input.roots) {
            results.exceptions.put(root, reported);
        }
        count("failed", input.chunk.component, input.chunk.stream, 1);
        if (input.held != null) {
            heldEmits.onFinished(input, false);
        }
        if (host.isCheckpointed) {
            long[] span = {input.id, input.id + 1};
            results.list("failed").add(Arrays.asList(Collections.singletonList(span), verdict, reason));
        }
        steps++;
        touch();
    }

    @Override
    public synchronized void resetTimeout(Tuple tuple) {
        Input input = Input.unfinished(tuple);
        results.fail(input == null ? Input.NO_ROOTS : input.roots, Results.RENEWED);
        steps++;
        touch();
    }

    private void countAcks() {
        if (acks > 0) {
            count("acked", ackedChunk.component, ackedChunk.stream, acks);
            double seconds = (System.nanoTime() - ackedChunk.begunAt) / 1e9;
            count("ack_secs", ackedChunk.component, ackedChunk.stream, acks * seconds);
            acks = 0;
        }
    }

    @Override
    void beforeFlush() {
        countAcks();
        hasFlushed = true;
        if (!results.fields.isEmpty() || !results.batches.isEmpty()) {
            results.fields.put("consumed", consumed);
        }
    }

    @Override
    void pulse(long now) {
        super.pulse(now);
        synchronized (this) {
            heldEmits.releaseOlderThan(now - timeoutNanos);
            isDirty |= router.buffered > 0;
        }
        Input input = Input.unfinished(current);
        boolean isStuck = input != null && input.roots.length > 0 && steps == stepsAtPulse && !isHeldBack;
        stuckSecs = isStuck ? stuckSecs + 1 : 0;
        stepsAtPulse = steps;
    }

    /** Its `Status` of multilang/java/messages.py. */
    List<Object> status() {
        return Arrays.asList(queued.get(), stuckSecs, stuckSecs == 0 ? "" : Logs.stackOf(thread));
    }
}
