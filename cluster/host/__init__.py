"""This host's files, processes, logs, archives and Python environments."""
