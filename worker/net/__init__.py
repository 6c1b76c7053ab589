"""A worker's connections: to other workers, to its supervisor and to DRPC servers."""
