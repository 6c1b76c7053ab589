"""The keyed count on Quix Streams, with its state in RocksDB."""

import os
import sys

from quixstreams import Application

servers, source, sink = (os.environ[name] for name in ("SERVERS", "SOURCE", "SINK"))
app = Application(
    servers,
    consumer_group=sink,
    auto_offset_reset="earliest",
    state_dir=f"state-{sys.argv[1]}",
    use_changelog_topics=False,  # the others also keep state only on the local disk
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    loglevel="WARNING",
)


def count(_, state):
    state.set("count", total := state.get("count", 0) + 1)
    return b"%d" % total


records = app.dataframe(app.topic(source, value_deserializer="bytes"))
records.apply(count, stateful=True).to_topic(app.topic(sink, value_serializer="bytes"))
app.run()
