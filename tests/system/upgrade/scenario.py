"""What the topologies are fed, before and after the upgrade, and the results that must follow."""

import json
import sqlite3
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import NamedTuple

from confluent_kafka import Producer

from waiting import until

SLOTS = 5
PRICE = "0.25"
START = 1_700_000_000
LAG_SECS = 5  # today's default; it was 0 when the snapshots were made


class Event(NamedTuple):
    id: int
    user: str
    time: int
    amount: int


def _events(*rows):
    return [Event(id_, user, START + secs, amount) for id_, user, secs, amount in rows]


# Each shape of window has some that end before the upgrade, and some that stay open through it.
BEFORE = _events(
    *((1, "ann", 1, 3), (2, "bob", 2, 5), (3, "ann", 4, 7), (4, "zoë", 11, 11)),
    *((5, "ann", 15, 13), (6, "bob", 21, 17), (7, "ann", 22, 19), (8, "zoë", 23, 23)),
)
AFTER = _events(
    *((9, "ann", 24, 29), (10, "bob", 26, 31), (11, "cy", 27, 37), (12, "zoë", 28, 41)),
    (2, "bob", 29, 5),  # a duplicate, for the bolts that have stored their record ids
    *((13, "ann", 33, 43), (14, "bob", 38, 47)),
    *((15, "dee", 43, 53), (16, "dee", 44, 59)),  # these two move the watermark to 38
)
# These end every earlier window.
LAST = _events((17, "cy", 100, 0), (18, "dee", 105, 61), (19, "dee", 106, 67))


def append(root, events):
    with (root / "events.log").open("a") as file:
        file.writelines(f"{json.dumps(each)}\n" for each in events)


def start(cluster, store):
    for daemon in ["dev"] if store == "embedded" else ["nimbus", "supervisor", "drpc"]:
        cluster.start(daemon, {"drpc.servers": ["127.0.0.1"]})


def run(cluster, *arguments, **options):
    result = cluster.squall(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def mock_kafka():
    """librdkafka's own mock broker, on loopback. Yields its address and a producer."""
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    try:
        [broker] = producer.list_topics("in", timeout=30).brokers.values()
        yield f"{broker.host}:{broker.port}", producer
    finally:
        producer.close()


def expected(events, watermark=None):
    """By default the watermark is today's, which no single record moves."""
    users = {each.user: [e for e in events if e.user == each.user] for each in events}
    distinct = {user: {e.id: e.amount for e in own} for user, own in users.items()}
    amounts = {user: [e.amount for e in own] for user, own in users.items()}
    now = watermark or events[-2].time - LAG_SECS

    def by_time(secs, every):
        return {
            (user, start, start + secs): ids
            for user, own in users.items()
            for start in range(START - secs, now - secs + 1, every)
            if (ids := [e.id for e in own if start <= e.time < start + secs])
        }

    def sessions(gap):
        for user, own in users.items():
            runs = []
            for event in own:
                if not runs or event.time >= runs[-1][-1].time + gap:
                    runs.append([])
                runs[-1].append(event)
            for each in runs:
                if (end := each[-1].time + gap) <= now:
                    yield (user, each[0].time, end), [e.id for e in each]

    return {
        "api costs": {u: str(Decimal(PRICE) * sum(own.values())) for u, own in distinct.items()},
        "api sliding windows": by_time(20, 10),
        "flux lines": list(map(json.dumps, events)),
        "flux totals": {u: (len(own), sum(own), sum(own) / len(own)) for u, own in amounts.items()},
        "flux counted windows": {
            (user, first, first + 3): [e.id for e in own[first : first + 3]]
            for user, own in users.items()
            for first in range(0, len(own) - 2, 3)
        },
        "pipeline lines": list(map(json.dumps, events)),
        "pipeline counts": {user: len(own) for user, own in distinct.items()},
        "pipeline tumbling windows": by_time(10, 10),
        "pipeline sessions": dict(sessions(8)),
    }


def written(root, topology, field):
    """The rows of a topology's JSON Lines that have this field, in the order of writing."""

    def read():
        try:
            files = sorted((root / topology).iterdir(), key=lambda each: each.stat().st_mtime_ns)
            return ["".join(each.read_text().rpartition("\n")[0] + "\n" for each in files)]
        except FileNotFoundError:  # a file has been finished, which renames it
            return None

    rows = map(json.loads, filter(None, until(read)[0].split("\n")))
    return [row for row in rows if field in row]


def results(root, database):
    def lines(topology):
        return [row["line"] for row in written(root, topology, "line")]

    def latest(topology, field):
        return {row["user"]: row[field] for row in written(root, topology, field)}

    def windows(topology):
        rows = written(root, topology, "values")
        return {(row["user"], row["start"], row["end"]): row["values"] for row in rows}

    with closing(sqlite3.connect(root / "totals.sqlite")) as file:
        totals = {row[0]: row[1:] for row in file.execute("SELECT * FROM totals")}
    return {
        "api costs": latest("api", "cost"),
        "api sliding windows": windows("api"),
        "flux lines": lines("flux"),
        "flux totals": totals,
        "flux counted windows": windows("flux"),
        "pipeline lines": lines("pipeline"),
        "pipeline counts": latest("pipeline", "count"),
        "pipeline tumbling windows": {row[:3]: row[3] for row in database.execute("TABLE tens")},
        "pipeline sessions": windows("pipeline"),
    }
