"""Spouts and bolts for Kafka, files and SQL."""

from squall.connectors.files.json_lines import JsonLinesBolt
from squall.connectors.files.spout import FileSpout
from squall.connectors.kafka.bolt import KafkaBolt
from squall.connectors.kafka.spout import KafkaSpout
from squall.connectors.sql.bolt import SqlBolt

__all__ = ["FileSpout", "JsonLinesBolt", "KafkaBolt", "KafkaSpout", "SqlBolt"]
