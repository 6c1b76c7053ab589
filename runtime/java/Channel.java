package squall.host;

import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Collects what all tasks have for the worker, and writes it in as few messages as it can.
 *
 * <p>Acks are merged by root, so that a tree which stays in this JVM costs the worker's ledger about
 * one update. No other lock is taken while this one is held, so any code may log.
 */
final class Channel {
    /** Past this, callers wait for the worker to read. */
    private static final int MOST_BYTES = 16 << 20;

    private final OutputStream out;
    private List<Object> results = new ArrayList<>();
    private List<Object> notes = new ArrayList<>();
    private Map<Long, Long> acks = new HashMap<>();
    private Map<Long, List<Object>> fails = new HashMap<>();
    private Map<String, Object> message = new HashMap<>();
    private int size;
    /** The chunks that tasks have handed to each other and have not yet executed. */
    private int chunks;
    private boolean isDue;
    /** How many messages the writer has taken, and how many of them it has written. */
    private long taken;
    private long written;

    Channel(OutputStream out) {
        this.out = out;
    }

    /** Takes one flush of a task. `frame` is null if it has nothing but updates. */
    synchronized void add(int task, byte[] frame, Results flushed) {
        if (frame != null) {
            reserve(frame.length);
            results.add(Arrays.asList(task, frame));
        }
        flushed.forEachAck((root, edges) -> acks.merge(root, edges, (a, b) -> a ^ b));
        flushed.fails.forEach((root, cause) -> {
            if (cause != Results.RENEWED || !fails.containsKey(root)) {
                fails.put(root, Arrays.asList(cause, task, flushed.exceptions.getOrDefault(root, "")));
            }
        });
        chunks += flushed.chunks.size() - flushed.executedChunks;
        // Acks from a task that has passed work on are seldom the last of their trees, so they can wait.
        if (frame != null || !flushed.fails.isEmpty() || flushed.chunks.isEmpty()) {
            send();
        }
    }

    /** A log line or an error. Task 0 stands for the JVM itself. */
    synchronized void note(int task, String kind, String text) {
        reserve(text.length() + 100);
        notes.add(Arrays.asList(task, kind, text));
        send();
    }

    synchronized void set(String field, Object value) {
        message.put(field, value);
        send();
    }

    synchronized void sendWaitingAcks() {
        if (!acks.isEmpty()) {
            send();
        }
    }

    private void send() {
        isDue = true;
        notifyAll();
    }

    private void reserve(int bytes) {
        while (size >= MOST_BYTES) {
            pause();
        }
        size += bytes;
    }

    /** Returns once the worker has been sent all that there is now, though other tasks may go on adding. */
    synchronized void drain() {
        long last = isDue ? taken + 1 : taken;
        while (written < last) {
            pause();
        }
    }

    private void pause() {
        try {
            wait();
        } catch (InterruptedException interrupt) {
            // The wait is short, and what the caller has to send must not be lost.
        }
    }

    private synchronized Map<String, Object> take() {
        written = taken;
        notifyAll();
        while (!isDue) {
            pause();
        }
        Map<String, Object> next = message;
        next.put("results", results);
        next.put("notes", notes);
        next.put("acks", acks);
        next.put("fails", fails);
        next.put("is_idle", chunks == 0);
        message = new HashMap<>();
        results = new ArrayList<>();
        notes = new ArrayList<>();
        acks = new HashMap<>();
        fails = new HashMap<>();
        size = 0;
        isDue = false;
        taken++;
        notifyAll();
        return next;
    }

    void keepWriting() {
        try {
            while (true) {
                out.write(MessagePack.frame(take()));
            }
        } catch (IOException | Error error) {
            Host.halt(error);
        }
    }
}
