"""The conf: every key, its parsing, and the masking of secrets."""
