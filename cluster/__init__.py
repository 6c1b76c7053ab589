"""What the daemons share: settings, networking, messages, the store and host utilities."""
