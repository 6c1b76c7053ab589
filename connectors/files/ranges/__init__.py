"""Reads data files, on a disk or through fsspec, with several tasks for a large one."""
