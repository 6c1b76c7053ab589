"""Reads Storm's Flux files."""
