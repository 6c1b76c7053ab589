"""State of format 1 keeps opening. Add cases for each new format, and never edit an old one."""

import hashlib
import sqlite3
from collections import Counter, deque
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from squall import Bolt, Grouping, Spout, Topology
from squall.state import AggregateBolt, StatefulBolt, Store, WindowBolt
from squall.testing import LocalCluster

TABLES = """
CREATE TABLE squall_format (version bigint PRIMARY KEY) WITHOUT ROWID;
INSERT INTO squall_format VALUES (1);
CREATE TABLE squall_leases (scope bigint NOT NULL, task bigint NOT NULL, tasks bigint NOT NULL,
  namespace text NOT NULL, component text NOT NULL, submitted bigint NOT NULL,
  revision bigint NOT NULL, token bigint NOT NULL, clock bigint NOT NULL,
  PRIMARY KEY (scope, task)) WITHOUT ROWID;
CREATE TABLE squall_state (scope bigint NOT NULL, name blob NOT NULL, hash bigint NOT NULL,
  key blob NOT NULL, value blob NOT NULL, PRIMARY KEY (scope, name)) WITHOUT ROWID;
CREATE TABLE squall_seen (scope bigint NOT NULL, name blob NOT NULL, task bigint NOT NULL,
  clock bigint NOT NULL, PRIMARY KEY (scope, name)) WITHOUT ROWID;
CREATE TABLE squall_chunks (scope bigint NOT NULL, name blob NOT NULL, at bigint NOT NULL,
  serial bigint NOT NULL, value blob NOT NULL, PRIMARY KEY (scope, name, at, serial)) WITHOUT ROWID;
CREATE INDEX squall_seen_by_clock ON squall_seen (scope, clock);
INSERT INTO squall_leases VALUES (210402254815633, 0, 1, 'shop', 'kept', 0, 0, 77, 5000);
"""
SCOPE = 210402254815633  # of the component `kept` in the namespace `shop`
A, B = 320270540367, 326175229561  # the hashes of the keys ["a"] and ["b"]
FIELDS = b"\x93\xa3key\xa4time\xa2id"


class Source(Spout):
    outputs = ["key", "time", "id"]

    def next_tuple(self):
        pass


@pytest.fixture
def opened(tmp_path):
    def run(bolt, state, seen=(), chunks=(), grouping=None, par=3, **options):
        path = tmp_path / "state.sqlite"
        with closing(sqlite3.connect(path, isolation_level=None)) as file:
            file.executescript(TABLES)
            file.executemany(f"INSERT INTO squall_state VALUES ({SCOPE}, ?, ?, ?, ?)", state)
            file.executemany(f"INSERT INTO squall_seen VALUES ({SCOPE}, ?, ?, ?)", seen)
            file.executemany(f"INSERT INTO squall_chunks VALUES ({SCOPE}, ?, ?, ?, ?)", chunks)

        class Shop(Topology):
            source = Source.spec()
            kept = bolt.spec(
                inputs={source: grouping or Grouping.fields("key")}, par=par, **options
            )

        conf = {"topology.state.url": f"sqlite:///{path}", "topology.state.namespace": "shop"}
        return LocalCluster(Shop, conf)

    return run


class Showing(StatefulBolt):
    outputs = ["state"]

    def update(self, state, tup):
        pass

    def report(self, state, tup):
        self.emit([repr(state["v"])])


def test_each_type_of_value(opened):
    stored = {
        b"\x96\xc0\xc3\xff\xcb\x3f\xf8\0\0\0\0\0\0\xc4\x01x\x81\x01\xa2\xc3\xa9": (
            [None, True, -1, 1.5, b"x", {1: "é"}]
        ),
        b"\xa3\xed\xa0\x80": "\ud800",
        b"\xd5\x01\x91\x07": (7,),
        b"\xd5\x02\x91\x07": {7},
        b"\xd5\x03\x91\x07": frozenset([7]),
        b"\xc7\x14\x04\xb30x10000000000000000": 2**64,
        b"\xc7\x05\x05\xa41.10": Decimal("1.10"),
        b"\xc7\x1a\x06\xb92020-01-02T03:04:05+00:00": datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC),
        b"\xc7\x0b\x07\xaa2020-01-02": date(2020, 1, 2),
        b"\xd6\x08\x93\x01\x02\x03": timedelta(1, 2, 3),
        b"\xd6\x09\x81\xa1a\x02": Counter("aa"),
        b"\xd6\x0a\x92\x91\x07\x03": deque([7], 3),
    }
    row = b"\xc7\x06\x0b\x92\x91\xa1n\x91\x07"
    state = [(b"[%d]" % n, 0, b"", b"\x81\xa1v" + each) for n, each in enumerate([*stored, row])]
    with opened(Showing, state, par=1) as cluster:
        cluster.feed("source", *[[n, 0, 0] for n in range(len(state))])
        shown = [each for (each,) in cluster.emitted("kept")]
    assert shown == [*map(repr, stored.values()), "Values(n=7)"]


def test_each_type_of_key(opened):
    long = b'["%b"]' % (b"x" * 197)
    keys = {
        b'["\xc3\xa9\\n"]': "é\n",
        b"[1.0]": 1.0,
        b"[null]": None,
        b'[{"a":[1],"b":true}]': {"b": True, "a": [1]},
        b'[\t"eA=="]': b"x",
        b'[\t\t"2020-01-02T00:00:00"]': datetime(2020, 1, 2),
        b'["%b"]' % (b"x" * 196): "x" * 196,
        b"#" + hashlib.sha256(long).digest(): "x" * 197,
    }
    state = [
        (name, 0, long if name.startswith(b"#") else b"", b"\x81\xa1v%c" % n)
        for n, name in enumerate(keys)
    ]
    with opened(Showing, state, par=1) as cluster:
        cluster.feed("source", *[[key, 0, 0] for key in keys.values()])
        assert cluster.emitted("kept") == [(str(n),) for n in range(len(keys))]


def test_aggregates_and_record_ids(opened):
    state = [(b'["a"]', A, b"", b"\x82\xa7count()\x02\xaamean(time)\x92\x0a\x02")]
    # The id, four bytes for its stream, and the key. The lease's clock is at 5000.
    seen = [(b'[1]\xe4\x99\x4c\x73["a"]', 0, 1000), (b'[2]\xe4\x99\x4c\x73["a"]', 0, 4000)]
    options = {"key": "key", "record_id": "id", "compute": {"n": "count", "m": "mean(time)"}}
    with opened(AggregateBolt, state, seen, par=1, **options) as cluster:
        for number in 1, 2, 3, 2, 1:  # the first commit drops the id that is over an hour old
            cluster.feed("source", ["a", 5, number])
        assert cluster.emitted("kept") == [("a", n, 5.0) for n in (2, 2, 3, 3, 4)]


def test_windows_of_event_time(opened):
    state = [
        # The newest time, the watermark and what is final: 21, 21 and 10 seconds.
        (
            b"m 10000000/10000000/0 1 0",
            -1,
            b"",
            b"\x93" + b"\xce\x01\x40\x6f\x40" * 2 + b"\xce\0\x98\x96\x80",
        ),
        # The end, whether it is owed, and its revision.
        (b'w 10000000/10000000/0 10000000 ["a"]', A, b"", b"\x93\xce\x01\x31\x2d\0\xc2\x01"),
        (b'w 10000000/10000000/0 20000000 ["b"]', B, b"", b"\x93\xce\x01\xc9\xc3\x80\xc3\0"),
    ]
    chunks = [
        (
            b'10000000/10000000/0["a"]',
            11_000_000,
            1,
            b'\x93%b\x91\xce\0\xa7\xd8\xc0\xc4\x0b["a",11,1]\n' % FIELDS,
        ),
        (
            b'10000000/10000000/0["b"]',
            21_000_000,
            2,
            b'\x93%b\x91\xce\x01\x40\x6f\x40\xc4\x0b["b",21,2]\n' % FIELDS,
        ),
    ]
    options = {"key": "key", "secs": 10, "time_field": "time", "select": "id", "grace_secs": 60}
    with opened(WindowBolt, state, chunks=chunks, **options) as cluster:
        cluster.feed("source", ["a", 9, 3], ["a", 12, 4], ["b", 22, 5])
        cluster.end_input()
        assert sorted(cluster.emitted("kept")) == [("a", 10, 20, [1, 4]), ("b", 20, 30, [2, 5])]
        assert cluster.dead_letters("kept") == [("a", 9, 3)]


def test_of_the_windows_that_had_ended_only_the_owed_one_is_emitted(opened):
    mark = b"\x93" + b"\xce\x01\x40\x6f\x40" * 2 + b"\0"  # the watermark is at 21 seconds
    state = [
        (b"m 10000000/10000000/0 1 0", -1, b"", mark),
        (b'w 10000000/10000000/0 0 ["a"]', A, b"", b"\x93\xce\0\x98\x96\x80\xc2\x01"),
        (b'w 10000000/10000000/0 0 ["b"]', B, b"", b"\x93\xce\0\x98\x96\x80\xc3\0"),
    ]
    chunks = [
        (b'10000000/10000000/0["a"]', 0, 1, b'\x93%b\x91\0\xc4\x0a["a",0,1]\n' % FIELDS),
        (b'10000000/10000000/0["b"]', 0, 2, b'\x93%b\x91\0\xc4\x0a["b",0,2]\n' % FIELDS),
    ]
    options = {"key": "key", "secs": 10, "time_field": "time", "select": "id"}
    with opened(WindowBolt, state, chunks=chunks, **options) as cluster:
        assert cluster.emitted("kept") == [("b", 0, 10, [2])]
        cluster.feed("source", ["a", 5, 3], ["a", 11, 4])
        cluster.restart("kept")
        assert cluster.emitted("kept") == [("b", 0, 10, [2])]
        cluster.end_input()
        assert cluster.emitted("kept")[1:] == [("a", 10, 20, [4])]
        assert cluster.dead_letters("kept") == [("a", 5, 3)]


def test_a_session(opened):
    state = [(b'w 5000000/0/0 0 ["a"]', A, b"", b"\x93\xce\0\x4c\x4b\x40\xc3\0")]
    chunks = [(b'5000000/0/0["a"]', 0, 1, b'\x93%b\x91\0\xc4\x0a["a",0,1]\n' % FIELDS)]
    options = {"key": "key", "gap_secs": 5, "time_field": "time", "select": "id"}
    with opened(WindowBolt, state, chunks=chunks, **options) as cluster:
        cluster.feed("source", ["a", 4, 2], ["a", 20, 3], ["a", 21, 4])
        assert cluster.emitted("kept") == [("a", 0, 9, [1, 2])]


def test_a_counted_window_of_the_global_key(opened):
    state = [(b"n 3/3/1 []", 0, b"", b"\x05"), (b"w 3/3/1 3 []", 0, b"", b"\x93\x06\xc3\0")]
    chunks = [(b"3/3/1[]", 3, 1, b'\x93%b\x92\x03\x04\xc4\x14["a",0,4]\n["b",0,5]\n' % FIELDS)]
    options = {"grouping": Grouping.GLOBAL, "count": 3, "select": "id"}
    with opened(WindowBolt, state, chunks=chunks, **options) as cluster:
        cluster.feed("source", ["c", 0, 6])
        assert cluster.emitted("kept") == [(3, 6, [4, 5, 6])]


def test_a_store(opened):
    class Keeping(Bolt):
        def initialize(self, conf, context):
            self.store = Store(self)

        def process(self, tup):
            pass

    state = [(b'["a"]', A, b"", b"\x07"), (b'["b"]', B, b"", b"\x91\xa1x")]
    with opened(Keeping, state, par=7) as cluster:
        stores = [each.store for each in cluster.instances("kept")]
        for name, value in {"a": 7, "b": ["x"]}.items():
            found = [(each.owns(name), each.load().get(name)) for each in stores]
            assert [each for each in found if any(each)] == [(True, value)]
