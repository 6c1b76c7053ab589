"""The `squall` command: parse, call, print."""
