"""The exact pipeline: its input, its topology, its servers and its audit."""
