"""Reads a running topology's state and dead letters for the UI."""
