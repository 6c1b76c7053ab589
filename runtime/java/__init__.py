"""The source of the host, which runs a worker's Java tasks in one JVM. Start with Host.java."""

from pathlib import Path

SOURCES = Path(__file__).parent
