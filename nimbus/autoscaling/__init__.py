"""Sizes each bolt for its load. No IO, and the time is passed in."""
