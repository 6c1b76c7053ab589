package squall.host;

/**
 * How many tuples from the JVM's other tasks may wait for a bolt.
 *
 * <p>As in the worker's queues (stream/pace.py), the limit is a short time's worth of work at the bolt's
 * recent pace. That pace includes the time for which the bolt was held back, so that back pressure
 * reaches the spout. At the start the limit grows only with the tuples that the bolt has finished.
 */
final class QueueLimit {
    private static final double QUEUE_SECS = 0.1;
    private static final double MEMORY_SECS = 0.5;
    private static final int MOST_TUPLES = 8192;

    private double recentTuples;
    private double recentSecs;
    private long totalTuples;
    private long finishedAt = System.nanoTime();

    /** Returns the new limit, now that the bolt has finished a chunk of `count` tuples. */
    int afterChunk(int count, long offeredAt, long now) {
        double seconds = (now - Math.max(finishedAt, offeredAt)) / 1e9;
        double kept = MEMORY_SECS / (MEMORY_SECS + seconds);
        finishedAt = now;
        recentTuples = recentTuples * kept + count;
        recentSecs = recentSecs * kept + seconds;
        totalTuples += count;
        long most = Math.min(MOST_TUPLES, totalTuples + 1);
        return (int) Math.max(1, Math.min(QUEUE_SECS * recentTuples / recentSecs, most));
    }
}
