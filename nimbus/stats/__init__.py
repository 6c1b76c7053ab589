"""What workers have reported: counters, rates, errors and tapped tuples."""
