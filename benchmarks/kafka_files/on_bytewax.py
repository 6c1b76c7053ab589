"""The keyed count on Bytewax, with its snapshots in SQLite."""

import os

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow

servers, source, sink = (os.environ[name] for name in ("SERVERS", "SOURCE", "SINK"))


def count(total, record):
    total = (total or 0) + 1
    return total, KafkaSinkMessage(record.key, b"%d" % total)


flow = Dataflow("count")
fetching = {"fetch.queue.backoff.ms": "10"}
records = op.input("in", flow, KafkaSource([servers], [source], add_config=fetching))
keyed = op.key_on("key", records, lambda record: record.key.decode())
counts = op.key_rm("values", op.stateful_map("count", keyed, count))
op.output("out", counts, KafkaSink([servers], sink, add_config={"enable.idempotence": "true"}))
