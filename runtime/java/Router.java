package squall.host;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;

/**
 * Routes one task's emits, and adds them to its `Results`. The task's lock guards it.
 *
 * <p>A bolt of this JVM gets the values by reference. Any other task gets a line through the worker:
 * Kryo if it is Java, and JSON if not.
 */
final class Router {
    /** A cycle cannot wait for itself, so past this many queued tuples it drops. */
    private static final int MOST_IN_CYCLE = 250_000;

    /** The bolts of this JVM that the task waits for when they are full. */
    final List<BoltTask> forward = new ArrayList<>();
    /** Tuples since the last flush. */
    int buffered;
    /** What has gone to the worker in all, to be compared with its credit. */
    volatile long sentTuples;
    volatile long sentBytes;

    private final Task task;
    private final long mostBytes;
    private final Map<String, Stream> streams = new HashMap<>();
    private final Map<Integer, Target> targets = new HashMap<>();
    private long unflushedTuples;
    private long unflushedBytes;

    private static final class Stream {
        String name;
        int width;
        final List<Function<List<Object>, List<Integer>>> choosers = new ArrayList<>();
        final Set<Integer> direct = new HashSet<>();
        final Set<Integer> grouped = new HashSet<>();
        long emitted;
        long transferred;
        int shown;
    }

    private static final class Target {
        boolean isJava;
        boolean isLooped;
        /** Null if only the worker can reach it. */
        BoltTask bolt;
        Chunk chunk;
        Results.Batch batch;
    }

    /** A tuple whose tasks are chosen and whose values are encoded, as far as those tasks need it. */
    static final class Emit {
        List<Integer> tasks;
        private Stream stream;
        private List<Object> values;
        private boolean fitsStream;
        private byte[] json;
        private byte[] kryo;

        int size() {
            return Math.max(json == null ? 0 : json.length, kryo == null ? 0 : kryo.length);
        }
    }

    Router(Task task, Message setup) {
        this.task = task;
        mostBytes = setup.number("max_tuple_bytes").longValue();
        setup.<Map<String, Long>>get("widths").forEach((name, width) -> {
            Stream stream = streams.computeIfAbsent(name, key -> new Stream());
            stream.name = name;
            stream.width = width.intValue();
        });
        for (Message route : setup.messages("routes")) {
            Stream stream = streams.get(route.text("stream"));
            List<Integer> tasks = Message.integers(route.get("targets"));
            boolean isDirect = route.text("method").equals("direct");
            (isDirect ? stream.direct : stream.grouped).addAll(tasks);
            if (!isDirect) {
                stream.choosers.add(Groupings.chooser(task, route));
            }
            tasks.forEach(id -> targets.computeIfAbsent(id, key -> newTarget(id, route)));
        }
    }

    private Target newTarget(int id, Message route) {
        Target target = new Target();
        target.isJava = route.flag("is_java");
        target.isLooped = route.flag("is_looped");
        target.bolt = task.host.isCheckpointed ? null : (BoltTask) task.host.tasks.get(id);
        if (target.bolt != null && !target.isLooped) {
            forward.add(target.bolt);
            target.bolt.senders.add(task);
        }
        return target;
    }

    /** `direct` is null unless the emit names its task. The exceptions are those that Storm throws. */
    Emit route(String name, List<Object> values, Integer direct) {
        Emit emit = new Emit();
        emit.values = values;
        emit.stream = streams.get(name);
        if (emit.stream == null) {
            throw new IllegalArgumentException("Unknown stream ID: " + name);
        }
        emit.fitsStream = values.size() == emit.stream.width;
        emit.tasks = direct == null ? choose(emit.stream, values) : directly(emit.stream, direct);
        for (int i = 0; i < emit.tasks.size(); i++) {
            Target target = targets.get(emit.tasks.get(i));
            if (target == null) {
                throw new IllegalArgumentException(
                    "A grouping chose task " + emit.tasks.get(i) + ", which is not one of its own");
            } else if (target.bolt == null && target.isJava && emit.kryo == null) {
                emit.kryo = task.payloads.forJava(values);
            } else if (!target.isJava && emit.json == null) {
                emit.json = Json.encode(values);
            }
        }
        if (emit.stream.shown < task.mostShown) {
            emit.stream.shown++;
            task.results.list("shown").add(Arrays.asList(name, Json.forDisplay(values)));
        }
        return emit;
    }

    private static List<Integer> choose(Stream stream, List<Object> values) {
        if (!stream.direct.isEmpty()) {
            throw new IllegalArgumentException("Cannot do regular emit to direct stream");
        } else if (stream.choosers.size() == 1) {
            return stream.choosers.get(0).apply(values);
        }
        List<Integer> tasks = new ArrayList<>();
        for (Function<List<Object>, List<Integer>> chooser : stream.choosers) {
            tasks.addAll(chooser.apply(values));
        }
        return tasks;
    }

    private static List<Integer> directly(Stream stream, Integer target) {
        if (stream.grouped.contains(target)) {
            throw new IllegalArgumentException("Cannot emitDirect to a task expecting a regular grouping");
        }
        return stream.direct.contains(target) ? Collections.singletonList(target) : Collections.emptyList();
    }

    /** If the tuple is too large for the worker, this reports that, and the caller must fail it. */
    boolean refuses(Emit emit, long[] roots) {
        if (emit.size() == 0 || emit.size() + 10L * roots.length <= mostBytes) {
            return false;
        }
        String warning = "A tuple takes %,d bytes, and topology.max.tuple.bytes is %,d";
        task.note("warn", String.format(Locale.ROOT, warning, emit.size(), mostBytes));
        return true;
    }

    /** Returns the XOR of the new edges. */
    long send(Emit emit, long[] roots) {
        Stream stream = emit.stream;
        stream.emitted++;
        stream.transferred += emit.tasks.size();
        buffered += emit.tasks.size();
        long edges = 0;
        for (int i = 0; i < emit.tasks.size(); i++) {
            int id = emit.tasks.get(i);
            Target target = targets.get(id);
            edges ^= target.bolt == null ? addToBatch(id, target, emit, roots) : addToChunk(target, emit, roots);
        }
        return edges;
    }

    private long addToChunk(Target target, Emit emit, long[] roots) {
        long edge = Input.newEdge();
        if (target.isLooped && target.bolt.queued.get() >= MOST_IN_CYCLE) {
            task.results.fail(roots, Results.DROPPED);
            String cycle = "The cycle back to [" + target.bolt.component + "]";
            task.note("warn", cycle + " is full: dropped tuples, and failed the tracked ones");
            return edge;
        }
        // Tuples between two tasks keep their order, even across streams.
        if (target.chunk == null || !target.chunk.stream.equals(emit.stream.name)) {
            target.chunk = new Chunk(target.bolt, task.id, task.component, emit.stream.name);
            task.results.chunks.add(target.chunk);
        }
        target.chunk.add(emit.values, roots, edge);
        return edge;
    }

    private long addToBatch(int id, Target target, Emit emit, long[] roots) {
        if (target.batch == null || !target.batch.stream.equals(emit.stream.name)) {
            target.batch = new Results.Batch(id, emit.stream.name);
            task.results.batches.add(target.batch);
        }
        byte[] payload = target.isJava ? emit.kryo : emit.json;
        target.batch.mayBePacked &= emit.fitsStream;
        unflushedTuples++;
        unflushedBytes += payload.length + 1;
        buffered += payload.length >> 10; // so that large tuples are flushed sooner
        return target.batch.add(payload, roots);
    }

    /** Closes the chunks and batches of `flushed`. */
    void onFlush(Results flushed) {
        flushed.chunks.forEach(chunk -> targets.get(chunk.target.id).chunk = null);
        flushed.batches.forEach(batch -> targets.get(batch.target).batch = null);
        sentTuples += unflushedTuples;
        sentBytes += unflushedBytes;
        unflushedTuples = unflushedBytes = buffered = 0;
    }

    void addCounters() {
        for (Stream stream : streams.values()) {
            task.count("emitted", "", stream.name, stream.emitted);
            task.count("transferred", "", stream.name, stream.transferred);
            stream.emitted = stream.transferred = 0;
        }
    }

    void pulse() {
        streams.values().forEach(stream -> stream.shown = 0);
    }
}
