"""The fault suite that docs/faults.md describes."""
