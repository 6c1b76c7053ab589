"""Turns bytes into records and back: text, JSON Lines, CSV, Parquet and Avro."""
