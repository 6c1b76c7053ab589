"""The workloads that compare.py runs on each system."""
