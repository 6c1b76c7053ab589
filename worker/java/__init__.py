"""The JVM of a worker that has Java tasks: starting it, exchanging bytes, and restarting it."""
