"""Builds topologies with Java components, and runs them on Squall and on Apache Storm."""
