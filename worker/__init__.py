"""The worker: one event loop that joins tasks, nng sockets and timers."""
