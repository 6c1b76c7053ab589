"""A checkpointed topology on several workers, with a simulated clock, network and scheduler.

The agents, exchanges, links, sessions, Python tasks and storage are the real ones. `events` has the
clock, `processes` stands in for the operating system, `cluster` makes the faults, and `jobs` has
the topologies and their right results.
"""
