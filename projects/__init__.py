"""Turns Flux files, Python files and streamparse projects into a topology and its package."""
