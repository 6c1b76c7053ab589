"""Spouts and bolts for Kafka, files and SQL."""

from squall.python.options import lazy_exports

_MODULES = {
    "FileSpout": "file_spout",
    "JsonLinesBolt": "json_lines",
    "KafkaBolt": "kafka_bolt",
    "KafkaSpout": "kafka_spout",
    "SqlBolt": "sql",
}
__all__ = list(_MODULES)
__getattr__ = lazy_exports(__name__, _MODULES)
