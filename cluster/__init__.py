"""What the daemons share: settings, assignments, their messages and the store."""
