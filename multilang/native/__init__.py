"""The worker's side of a pystorm or storm.py component on the native path."""
