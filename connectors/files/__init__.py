"""A spout that follows log files, and a bolt that writes JSON Lines."""
