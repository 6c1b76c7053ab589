"""Where checkpoints and dead letters are stored, and the process that does it for a worker."""
