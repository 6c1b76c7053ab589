"""Exactly-once processing: checkpoints, retries, dead letters and watermarks. No IO.

Each worker has an `Agent`, and each task a `Participant`. The first worker also runs the
`Coordinator`. docs/architecture.md describes the protocol between them.
"""
