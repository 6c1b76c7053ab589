"""The child process of a task: starting it, exchanging bytes with it, and restarting it."""
