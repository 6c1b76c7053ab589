"""The worker's side of Storm's multilang protocol, which sends one tuple in each message."""
