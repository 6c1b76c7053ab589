"""The worker's side of Squall's own protocol, which sends tuples in batches."""
