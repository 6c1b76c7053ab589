"""What format 1 stored keeps opening. Add a case for each new format, and never edit an old one."""

import sqlite3
import zlib
from contextlib import closing

from squall.cluster.store.embedded import EmbeddedStore
from squall.cluster.store.records import Blob, Deployment, PastTopology, Slot, Status
from squall.stream.layout import Executor
from squall.stream.topology import Grouping, Input

PROGRAM = """{
  "code": "ab", "json_conf": "{\\"mine\\": null}", "workers_wanted": 2, "restarts": 1,
  "executors": [[1, 2, "b"], [3, 3, "s"]],
  "topology": {"components": [
    {"id": "s", "role": "spout", "argv": ["f"], "inputs": [], "parallelism": 1, "json_conf": "{}",
     "streams": {"default": {"fields": ["a", "r"], "direct": false}}, "stock": "drpc.DRPCSpout"},
    {"id": "b", "role": "bolt", "argv": ["python3", "b.py"], "streams": {}, "parallelism": 1,
     "inputs": [{"component": "s", "stream": "default", "grouping": "FIELDS", "fields": ["a"]}],
     "json_conf": "{}", "stock": null}]}
}"""
FORMAT_1 = {
    "topologies": """{
      "id": "t-1-5", "name": "t", "owner": "storm", "submitted_at": 5.0, "revision": 4,
      "program": PROGRAM, "status": "INACTIVE", "kill_at": 9.0, "setback": "why",
      "change": {"program": PROGRAM, "deadline": 7.0},
      "trial": {"previous": PROGRAM, "deadline": 8.0},
      "controls": {"log_levels": {"ROOT": {"level": "WARN", "until": 6.0}}, "sampling": {"b": 10.0},
                   "credentials": {"k": "v"}, "blobs": {"key": "cd"}},
      "assignment": {"epoch": 3, "workers": [
        {"slot": {"supervisor": "id", "host": "h", "port": 6700}, "executors": [[1, 2, "b"]]}]}
    }""".replace("PROGRAM", PROGRAM),
    "blobs": """{"key": "key", "digest": "cd", "size": 3, "version": 9, "acl": [[2, "me", 7]],
                 "replication": 2}""",
    "history": '{"id": "old-1-1", "removed_at": 2.0}',
}


def test_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "cluster.sqlite", isolation_level=None)) as file:
        file.execute(
            "CREATE TABLE records (kind TEXT, key TEXT, data BLOB, PRIMARY KEY (kind, key))"
        )
        file.execute("PRAGMA user_version = 1")
        for kind, text in FORMAT_1.items():
            file.execute(
                "INSERT INTO records VALUES (?, '', ?)", [kind, zlib.compress(text.encode())]
            )

    store = EmbeddedStore(tmp_path)

    [stored] = store.load(Deployment)
    assert (stored.status, stored.revision, stored.kill_at, stored.rollback_reason) == (
        Status.INACTIVE,
        4,
        9,
        "why",
    )
    assert (stored.assignment.epoch, stored.slots) == (3, [Slot("id", "h", 6700)])
    assert stored.programs == [stored.program] * 3
    assert stored.program.executors == (Executor(1, 2, "b"), Executor(3, 3, "s"))
    source, bolt = stored.program.topology.components
    assert (source.stock, bolt.inputs) == (
        "drpc.DRPCSpout",
        (Input("s", "default", Grouping.FIELDS, ("a",)),),
    )
    controls = stored.controls
    assert (controls.sampling, controls.credentials, controls.blobs) == (
        {"b": 10},
        {"k": "v"},
        {"key": "cd"},
    )
    assert controls.log_levels["ROOT"].until == 6
    assert store.load(Blob) == [Blob("key", "cd", 3, 9, ((2, "me", 7),), 2)]
    assert store.load(PastTopology) == [PastTopology("old-1-1", 2)]
