"""Storm's multilang protocol, and the child process that speaks it."""
