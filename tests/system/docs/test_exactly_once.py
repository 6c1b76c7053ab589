"""The programs of docs/exactly-once.md."""

import sqlite3
from contextlib import closing

from squall import Topology
from squall.testing import LocalCluster


def test_the_source_and_the_sink_write_each_number_once_through_crashes(block, tmp_path):
    source = block("docs/exactly-once.md", "class Numbers(").run()["Numbers"]
    sink = block("docs/exactly-once.md", "class Table(").run()["Table"]

    class Copy(Topology):
        numbers = source.spec()
        table = sink.spec(inputs=[numbers])

    conf = {"table.path": str(tmp_path / "db"), "topology.checkpoint.interval.secs": 2}
    with LocalCluster(Copy, conf) as cluster:
        for step in range(30):
            cluster.next_tuple("numbers", times=70)
            cluster.advance(1)
            if step in (4, 9, 12):
                cluster.restart("table" if step % 2 else "numbers")
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        assert db.execute("SELECT number FROM numbers").fetchall() == [(n,) for n in range(1000)]
