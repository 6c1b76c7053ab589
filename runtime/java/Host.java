package squall.host;

import com.sun.management.HotSpotDiagnosticMXBean;
import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.storm.utils.Utils;

/**
 * Runs the Java tasks of one worker, on Storm's own classes.
 *
 * <p>To the worker, each task looks like a child on the batched protocol, and they all share one pair
 * of pipes (multilang/java/). The worker decides when spouts are polled, keeps their ledgers, sends
 * ticks, and carries every tuple that leaves this JVM. The pipes are descriptors 3 and 4, because the
 * JVM itself and native code may write to stdout.
 *
 * <p>An exception that a component does not catch ends the JVM, as it ends Storm's worker. The end of
 * the input closes the tasks, and then the JVM.
 */
public final class Host {
    private static final PrintStream STDERR = System.err;
    private static final long FLUSH_NANOS = 2_000_000;
    private static final long COUNTERS_NANOS = 200_000_000;
    private static final long PULSE_NANOS = 1_000_000_000;
    /** How long a task has to return from its present call when the JVM stops. */
    private static final long RETURN_MILLIS = 1000;
    private static volatile Map<String, ?> componentNames = Collections.emptyMap();

    final Channel channel;
    final Map<String, Object> conf;
    final boolean isCheckpointed;
    final String hostname;
    final Contexts contexts;
    final Hooks hooks;
    final Map<Integer, Task> tasks = new LinkedHashMap<>();
    volatile Map<String, String> credentials = Collections.emptyMap();
    volatile boolean isStopping;

    private final Thread timer = new Thread(this::keepTime, "squall-timer");
    private volatile boolean isTimerAsleep;

    private Host(Channel channel, Message start) throws IOException, ReflectiveOperationException {
        this.channel = channel;
        componentNames = start.get("fields");
        follow(new Message(start.get("controls")));
        conf = Utils.readDefaultConfig();
        conf.putAll(Utils.parseJson(start.text("json_conf")));
        isCheckpointed = start.flag("is_checkpointed");
        hostname = start.text("hostname");
        contexts = new Contexts(start, conf);
        hooks = new Hooks(this);
        for (Message setup : start.messages("tasks")) {
            Task task = setup.flag("is_spout") ? new SpoutTask(this, setup) : new BoltTask(this, setup);
            tasks.put(task.id, task);
        }
    }

    public static void main(String[] arguments) throws IOException {
        Channel channel = new Channel(new FileOutputStream("/dev/fd/4"));
        new Thread(channel::keepWriting, "squall-writer").start();
        // Some components, such as ShellBolt, report an error and then call System.exit.
        Runtime.getRuntime().addShutdownHook(new Thread(channel::drain));
        Logs.sendTo(channel);
        BufferedInputStream pipe = new BufferedInputStream(new FileInputStream("/dev/fd/3"), 1 << 16);
        try (DataInputStream in = new DataInputStream(pipe)) {
            in.readInt(); // the first message is for no task
            Message start = read(in);
            Host host = new Host(channel, start);
            Thread.setDefaultUncaughtExceptionHandler((thread, error) -> host.crash(Task.CURRENT.get(), error));
            host.hooks.start(start.number("port").intValue());
            host.tasks.values().forEach(task -> task.thread.start());
            host.timer.start();
            host.serve(in);
            host.stop();
        } catch (Throwable error) {
            crash(channel, 0, error);
        }
        System.exit(0);
    }

    static boolean isComponent(String name) {
        return componentNames.containsKey(name);
    }

    Map<String, Object> confWith(String json) {
        Map<String, Object> merged = new HashMap<>(conf);
        merged.putAll(Utils.parseJson(json));
        return merged;
    }

    private static Message read(DataInputStream in) throws IOException {
        byte[] body = new byte[in.readInt()];
        in.readFully(body);
        return new Message(MessagePack.read(ByteBuffer.wrap(body)));
    }

    /** Each message follows the id of its task, or 0 if it is for the JVM. */
    private void serve(DataInputStream in) throws IOException {
        try {
            while (true) {
                Task task = tasks.get(in.readInt());
                Message message = read(in);
                if (message.is("SpoutRequest") || message.is("BoltRequest")) {
                    task.offer(message);
                } else if (message.is("Credit")) {
                    task.grant(message);
                } else if (message.is("Routing")) {
                    task.shares = message.get("shares");
                } else if (message.is("Controls")) {
                    follow(message);
                } else if (message.is("DumpHeap")) {
                    dumpHeap(message.text("path"));
                }
            }
        } catch (EOFException end) {
            isStopping = true;
        }
    }

    private void follow(Message controls) {
        Logs.setLevels(controls.get("log_levels"));
        if (!credentials.equals(controls.get("credentials"))) {
            credentials = controls.get("credentials");
            tasks.values().forEach(Task::wake);
        }
    }

    private void dumpHeap(String path) {
        try {
            ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class).dumpHeap(path, true);
            channel.note(0, "INFO", "Wrote the heap to " + path);
        } catch (IOException | RuntimeException error) {
            channel.note(0, "ERROR", "Cannot write the heap to " + path + ": " + error);
        }
    }

    void wakeTimer() {
        if (isTimerAsleep) {
            LockSupport.unpark(timer);
        }
    }

    /** Flushes what the tasks have not flushed themselves, and shows the worker that the JVM is alive. */
    private void keepTime() {
        long countedAt = System.nanoTime();
        long pulsedAt = countedAt;
        while (true) {
            isTimerAsleep = true;
            if (!anyIsDirty()) {
                channel.sendWaitingAcks();
                LockSupport.parkNanos(COUNTERS_NANOS);
            }
            isTimerAsleep = false;
            LockSupport.parkNanos(FLUSH_NANOS);
            long now = System.nanoTime();
            boolean isCounting = now - countedAt >= COUNTERS_NANOS;
            countedAt = isCounting ? now : countedAt;
            for (Task task : tasks.values()) {
                if (isCounting && task.isOpen) {
                    task.flushWithCounters();
                } else if (task.isDirty) {
                    task.flush();
                }
            }
            channel.sendWaitingAcks();
            if (now - pulsedAt >= PULSE_NANOS) {
                pulsedAt = Math.max(pulsedAt + PULSE_NANOS, now - PULSE_NANOS / 2);
                pulse(now);
            }
        }
    }

    private boolean anyIsDirty() {
        for (Task task : tasks.values()) {
            if (task.isDirty) {
                return true;
            }
        }
        return false;
    }

    private void pulse(long now) {
        Map<Integer, Object> statuses = new HashMap<>();
        for (Task task : tasks.values()) {
            if (task.isOpen && !isStopping) {
                task.pulse(now);
                if (task instanceof BoltTask) {
                    statuses.put(task.id, ((BoltTask) task).status());
                }
            }
        }
        channel.set("statuses", statuses);
    }

    /** Each task closes on its own thread. One that does not return from a call is interrupted, as on Storm. */
    private void stop() throws InterruptedException {
        tasks.values().forEach(Task::wake);
        awaitTasks();
        tasks.values().stream().filter(task -> !task.isClosing()).forEach(task -> task.thread.interrupt());
        awaitTasks();
        for (Task task : tasks.values()) {
            if (task.isClosing()) {
                task.thread.join();
            }
            task.closeOnce();
        }
        hooks.stop();
    }

    private void awaitTasks() throws InterruptedException {
        long end = System.currentTimeMillis() + RETURN_MILLIS;
        for (Task task : tasks.values()) {
            task.thread.join(Math.max(1, end - System.currentTimeMillis()));
        }
    }

    /** `task` is null if the error is of no task's thread. */
    void crash(Task task, Throwable error) {
        if (!isStopping) {
            crash(channel, task == null ? 0 : task.id, error);
        }
    }

    private static synchronized void crash(Channel channel, int task, Throwable error) {
        try {
            channel.set("crash", Arrays.asList(task, Logs.stackTrace(error)));
            channel.drain();
            Runtime.getRuntime().halt(1);
        } finally {
            halt(error);
        }
    }

    /** For when the worker cannot be told. */
    static void halt(Throwable error) {
        try {
            error.printStackTrace(STDERR);
        } finally {
            Runtime.getRuntime().halt(1);
        }
    }
}
