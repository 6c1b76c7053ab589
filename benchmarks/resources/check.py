"""Runs the bolt of payloads.py, because a shell component takes only one argument."""

from payloads import Check

Check().run()
