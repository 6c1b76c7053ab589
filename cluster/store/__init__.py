"""The coordination store, in ZooKeeper or SQLite, and the records that it holds."""
