"""`squall check`: collects submissions without sending them, and judges them as Nimbus would."""
