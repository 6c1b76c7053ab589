"""Spouts and bolts for Kafka, files and SQL."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "FileBolt",
    "FileSpout",
    "JsonLinesBolt",
    "KafkaBolt",
    "KafkaSpout",
    "SqlBolt",
    "SqlSpout",
]
_MODULES = {
    "FileBolt": "files.sink.bolt",
    "FileSpout": "files.spout",
    "JsonLinesBolt": "files.sink.bolt",
    "KafkaBolt": "kafka.bolt",
    "KafkaSpout": "kafka.spout",
    "SqlBolt": "sql.bolt",
    "SqlSpout": "sql.spout",
}

if TYPE_CHECKING:
    from squall.connectors.files.sink.bolt import FileBolt, JsonLinesBolt
    from squall.connectors.files.spout import FileSpout
    from squall.connectors.kafka.bolt import KafkaBolt
    from squall.connectors.kafka.spout import KafkaSpout
    from squall.connectors.sql.bolt import SqlBolt
    from squall.connectors.sql.spout import SqlSpout
else:
    # A task starts sooner if it imports only its own connector.
    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
