"""The bolts that write files."""
