"""Bolts that keep state for each key."""
