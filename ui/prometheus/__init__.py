"""The cluster's state as Prometheus metrics."""
