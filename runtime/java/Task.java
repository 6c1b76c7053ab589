package squall.host;

import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import org.apache.storm.Config;
import org.apache.storm.ICredentialsListener;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.task.IErrorReporter;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.ReflectionUtils;

/**
 * One task, on a thread of its own.
 *
 * <p>Any thread may use the task's collector, as windows and ShellBolt do, so the task's lock guards
 * its router and results. The task flushes them when it has finished a piece of work. If that takes
 * long, or another thread has emitted, the host's timer does.
 *
 * <p>An emit is never refused. A task takes no new input while a task downstream is full, and an emit
 * waits only if one is overflowing, because a single input may lead to any amount of output.
 */
abstract class Task implements IErrorReporter {
    /** The task of this thread, or of the thread that started it. */
    static final InheritableThreadLocal<Task> CURRENT = new InheritableThreadLocal<>();
    private static final int MOST_BUFFERED = 2048;
    private static final int OVERFLOW_TUPLES = 32_768;
    private static final long LONGEST_PARK_NANOS = 100_000_000;

    final Host host;
    final int id;
    final String component;
    final Map<String, Object> conf;
    final Message setup;
    final Metrics metrics;
    final TopologyContext context;
    final Payloads payloads;
    final Thread thread;
    /** Requests from the worker, a bolt's chunks, and code that must run on the task's thread. */
    final Queue<Object> inbox = new ConcurrentLinkedQueue<>();
    Router router;
    Results results = new Results();
    volatile boolean isDirty;
    volatile boolean isHeldBack;
    volatile boolean isOpen;
    /** How many emits of each stream the worker wants to see in a second. */
    volatile int mostShown;
    /** The tasks that get fewer turns in a shuffle, because they lag. */
    volatile Map<Long, Double> shares = Collections.emptyMap();
    /** The last error that it has reported for its present input. A DRPC caller is told of it. */
    String reported = "";

    private final AtomicBoolean isClosing = new AtomicBoolean();
    private volatile boolean mayBeOverflowing;
    private volatile long tupleCredit;
    private volatile long byteCredit = Long.MAX_VALUE;
    private Map<List<String>, Double> counters = new HashMap<>();
    private Object instance;
    private Map<String, String> credentials;

    Task(Host host, Message setup) {
        this.host = host;
        this.setup = setup;
        id = setup.number("id").intValue();
        component = host.contexts.components.get(id);
        conf = host.confWith(setup.text("json_conf"));
        metrics = new Metrics(this);
        context = host.contexts.forTask(id, metrics.registered, metrics.isClosedToNew);
        payloads = new Payloads(host);
        thread = new Thread(this::run, component + "-task-" + id);
    }

    abstract void open(Object created);

    abstract void handle(Object work);

    abstract void close();

    /** Called with the lock, before the results are taken. */
    void beforeFlush() {}

    synchronized void count(String metric, String source, String stream, double amount) {
        if (amount > 0) {
            counters.merge(Arrays.asList(metric, source, stream), amount, Double::sum);
        }
    }

    /** Counters are sent only now and then, so that most flushes by reference cost the worker nothing. */
    synchronized void addCounters() {
        router.addCounters();
        if (!counters.isEmpty()) {
            results.fields.put("counters", counters);
            counters = new HashMap<>();
        }
    }

    /** Called by the host's timer, once a second. */
    void pulse(long now) {
        metrics.pulse();
        synchronized (this) {
            router.pulse();
        }
    }

    private void run() {
        CURRENT.set(this);
        try {
            instance = host.contexts.instantiate(this);
            synchronized (this) {
                router = new Router(this, setup);
            }
            for (String hook : ObjectReader.getStrings(conf.get(Config.TOPOLOGY_AUTO_TASK_HOOKS))) {
                context.addTaskHook(ReflectionUtils.<ITaskHook>newInstance(hook));
            }
            passCredentials();
            open(instance);
            metrics.isClosedToNew.set(true);
            isOpen = true;
            answer();
            work();
        } catch (Throwable error) {
            if (!host.isStopping) {
                host.crash(this, error);
            }
        }
        closeOnce();
    }

    /** What the worker sent before it hung up is still handled, so that a spout hears of its last acks. */
    private void work() {
        while (true) {
            boolean isLast = host.isStopping;
            Object work = inbox.poll();
            passCredentials();
            if (work instanceof Runnable) {
                ((Runnable) work).run();
            } else if (work != null) {
                handle(work);
            } else if (isLast) {
                return;
            } else {
                park(Long.MAX_VALUE);
            }
        }
    }

    private void passCredentials() {
        if (credentials != host.credentials && instance instanceof ICredentialsListener) {
            credentials = host.credentials;
            ((ICredentialsListener) instance).setCredentials(credentials);
        }
    }

    /** Calls the component's `close` or `cleanup`, unless another thread has begun to. */
    void closeOnce() {
        if (isOpen && isClosing.compareAndSet(false, true)) {
            Thread.interrupted();
            try {
                context.getHooks().forEach(ITaskHook::cleanup);
                close();
            } catch (Throwable error) {
                reportError(error);
            }
            flushWithCounters();
        }
    }

    boolean isClosing() {
        return isClosing.get();
    }

    void offer(Object work) {
        inbox.add(work);
        wake();
    }

    void wake() {
        LockSupport.unpark(thread);
    }

    /** A component may leave its thread's interrupt set, which would make parking spin. */
    private static void park(long nanos) {
        Thread.interrupted();
        LockSupport.parkNanos(nanos);
    }

    void grant(Message credit) {
        tupleCredit = credit.number("tuples").longValue();
        byteCredit = credit.number("size").longValue();
        mostShown = credit.number("shown").intValue();
        wake();
    }

    /**
     * Waits until no task downstream is full, and returns how many tuples may then be emitted before
     * the next call. Returns 0 if that takes longer than `nanos`, or the JVM is stopping.
     */
    int awaitRoom(boolean needsCredit, long nanos) {
        int room = room(needsCredit);
        if (room > 0) {
            return room;
        }
        long began = System.nanoTime();
        boolean lacksCredit = room(false) > 0;
        isHeldBack = true;
        while ((room = room(needsCredit)) <= 0 && !host.isStopping && System.nanoTime() - began < nanos) {
            park(Math.min(nanos, LONGEST_PARK_NANOS));
        }
        isHeldBack = false;
        if (!lacksCredit) { // the worker counts that time itself
            count("blocked_secs", "", "", (System.nanoTime() - began) / 1e9);
        }
        return Math.max(0, room);
    }

    private int room(boolean needsCredit) {
        long room = needsCredit ? Math.min(MOST_BUFFERED, tupleCredit - router.sentTuples) : MOST_BUFFERED;
        for (BoltTask bolt : router.forward) {
            room = Math.min(room, bolt.queued.get() < bolt.limit ? bolt.limit : 0);
        }
        return (int) Math.max(0, room);
    }

    private boolean isOverflowing() {
        for (BoltTask bolt : router.forward) {
            if (bolt.queued.get() >= OVERFLOW_TUPLES) {
                return true;
            }
        }
        return router.sentBytes >= byteCredit;
    }

    /** Call this without the lock, after each emit. */
    List<Integer> afterEmit(String stream, List<Object> values, List<Integer> tasks) {
        if (!context.getHooks().isEmpty()) {
            new EmitInfo(values, stream, id, tasks).applyOn(context);
        }
        if (router.buffered >= MOST_BUFFERED) {
            flush();
        }
        while (mayBeOverflowing && (mayBeOverflowing = isOverflowing()) && !host.isStopping) {
            isHeldBack = true;
            LockSupport.parkNanos(LONGEST_PARK_NANOS / 50);
            isHeldBack = false;
        }
        return tasks;
    }

    /** Call this with the lock, after any change to the results. */
    void touch() {
        if (!isDirty) {
            isDirty = true;
            host.wakeTimer();
        }
    }

    synchronized void answer() {
        results.answer();
        flush();
    }

    synchronized void flushWithCounters() {
        if (isDirty) {
            flush();
        }
        addCounters();
        if (!results.fields.isEmpty()) {
            flush();
        }
    }

    /** The channel comes first, because a root must be open in the ledger before any ack of it arrives. */
    public synchronized void flush() {
        beforeFlush();
        Results flushed = results;
        results = new Results();
        isDirty = false;
        router.onFlush(flushed);
        host.channel.add(id, flushed.toFrame(id), flushed);
        flushed.chunks.forEach(chunk -> chunk.target.offerChunk(chunk));
        mayBeOverflowing = true;
    }

    @Override
    public void reportError(Throwable error) {
        reported = error.toString();
        note("error", Logs.stackTrace(error));
    }

    void note(String kind, String text) {
        host.channel.note(id, kind, text);
    }
}
