"""Time what checkpoints cost, recovery from kill -9, a record's way to SQL, and a large state."""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate
from statistics import median, quantiles
from typing import Any

import psutil
import psycopg

import state
from harness import sized
from harness.daemons import Daemons, RoundError
from harness.sized import expect
from harness.summary import Figures, number, spread
from squall.state.store import codec, tables
from squall.state.store.database import Database, connect

ROUNDS = 3
KEYS = 1000  # of the steady stream
POLL_SECS = 0.01
WARM_UP_SECS = 3
NEVER_SECS = 1_000_000
FIRST_KEY = 10**9  # so that all keys have the same length, and are filled in the index's order
STRIDE = 7_368_787  # a prime, which scatters the changed keys and repeats none
STORED_COUNT = 5
LARGE_SCOPE = tables.scope_of("large", "count")
BURST_SECS = 6  # between checkpoints; the larger change must be counted within it

Rows = Iterator[tuple[str, str]]  # a label that ends in the unit, and its figure


def cost(server: Any, scale: float, rate: int) -> Rows:
    """The same count, in turn at the default interval and with no checkpoint after the first."""
    size = max(1, round(25 * scale)) * 20_000
    rates: dict[int | None, list[float]] = {None: [], NEVER_SECS: []}
    for interval in [*rates] * ROUNDS:
        with sized.new_round() as daemons:
            conf = {"topology.checkpoint.interval.secs": interval} if interval else {}
            seconds, cuts = state.run("count", server, daemons, size, conf)
        if interval and cuts > 1:
            raise RoundError(f"{cuts} checkpoints ran, and only the one at the start should have")
        rates[interval].append(size / seconds)
    yield "default interval, records/s", spread(rates[None])
    yield "no checkpoints, records/s", spread(rates[NEVER_SECS])
    yield (
        "cost of checkpoints, %",
        f"{100 * (1 - median(rates[None]) / median(rates[NEVER_SECS])):.1f}",
    )


class SteadyStream:
    """Records arrive by the clock. This notes when another connection first sees each one's row."""

    def __init__(self, connection: Any, began: float, rate: int) -> None:
        self._connection, self._began, self._rate = connection, began, rate
        self.delays: dict[int, float] = {}  # by the record's number

    def next_to_arrive(self) -> int:
        return int((time.monotonic() - self._began) * self._rate) + 1

    def follow_to(self, last: int) -> None:
        """Return when every record up to that one has its row."""
        deadline = self._began + last / self._rate + 60
        for each in range(last + 1):
            while each not in self.delays:
                if time.monotonic() > deadline:
                    raise RoundError(f"record {each} has no row")
                time.sleep(POLL_SECS)
                self._take_rows()

    def follow_for(self, seconds: float) -> None:
        self.follow_to(self.next_to_arrive() + int(seconds * self._rate))

    def _take_rows(self) -> None:
        rows = self._connection.execute("DELETE FROM counts RETURNING number, count").fetchall()
        now = time.monotonic()
        for each, count in rows:
            expect((each, count, each in self.delays), (each, each // KEYS + 1, False))
            self.delays[each] = now - self._began - (each + 1) / self._rate


@contextmanager
def steady_stream(server: Any, rate: int) -> Iterator[SteadyStream]:
    """Two workers count it into PostgreSQL, which holds the state too."""
    url = server.create_database().url
    conf = {"topology.state.url": url, "sql.url": url, "sql.table": "counts", "topology.workers": 2}
    conf |= {"benchmark.rate": rate, "benchmark.keys": KEYS}
    with sized.new_round() as daemons, psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE counts (number bigint, count bigint)")
        reports = sized.submit(daemons, "checkpointed.py", "steady", 0, conf)
        began = daemons.wait_for("the first record", lambda: reports.read("began"))["time"]
        stream = SteadyStream(connection, began, rate)
        stream.follow_for(WARM_UP_SECS)
        yield stream


def latency(server: Any, scale: float, rate: int) -> Rows:
    with steady_stream(server, rate) as stream:
        first = stream.next_to_arrive()
        last = first + int(40 * scale * rate)
        stream.follow_to(last)
    delays = [1000 * stream.delays[each] for each in range(first, last + 1)]
    yield f"arrival to row at {rate:,} records/s, median ms", number(median(delays))
    yield "99th percentile, ms", number(quantiles(delays, n=100)[-1])
    yield "longest, ms", number(max(delays))


def recovery(server: Any, scale: float, rate: int) -> Rows:
    """From a kill until SQL has the row of the first record that arrived after it."""
    victims = {"a worker": "squall.worker", "a task with state": ":Count"}
    pauses: dict[str, list[float]] = {name: [] for name in victims}
    with steady_stream(server, rate) as stream:
        for _ in range(max(1, round(6 * scale))):
            for name, ending in victims.items():
                found = sorted(_processes(ending), key=psutil.Process.create_time)
                expect(len(found), 2)
                found[0].kill()  # the older, so that the two take turns
                killed_at, first = time.monotonic(), stream.next_to_arrive()
                stream.follow_to(first)
                pauses[name].append(time.monotonic() - killed_at)
                stream.follow_for(2)
    for name, seconds in pauses.items():
        yield f"kill -9 of {name} to new rows, s", spread(seconds)


def _processes(ending: str) -> Iterator[psutil.Process]:
    for each in psutil.Process().children(recursive=True):
        if any(word.endswith(ending) for word in each.as_dict(["cmdline"])["cmdline"] or []):
            yield each


def large(server: Any, scale: float, rate: int, on_sqlite: bool = False) -> Rows:
    """The same two changes, to a hundredth of the keys and then to all of them."""
    most = round(10_000_000 * scale)
    changes = [max(1, most // 10_000), most // 200]
    for keys in most // 100, most:
        with sized.new_round() as daemons:
            own = f"sqlite:///{daemons.folder}/state.sqlite"
            url = own if on_sqlite else server.create_database().url
            with closing(connect(url)) as database:
                _fill(database, keys, "blob" if on_sqlite else "bytea")
                found = list(_checkpoint_times(daemons, database, url, keys, changes))
        for changed, figures in zip(changes, found, strict=True):
            for label, seconds in figures.items():
                yield f"{keys:,} keys, {changed:,} changed: {label}, ms", number(1000 * seconds)


def _fill(database: Database, keys: int, binary: str) -> None:
    """One task owns every hash, so all rows can have the same."""
    statement = f"""
        WITH RECURSIVE keys(n) AS (
            SELECT {FIRST_KEY} UNION ALL SELECT n + 1 FROM keys WHERE n < {FIRST_KEY + keys - 1})
        INSERT INTO squall_state SELECT ?, CAST('[' || n || ']' AS {binary}), 0, ?, ? FROM keys"""
    with database.transaction(exclusive=True):
        tables.prepare(database)
        database.run(statement, LARGE_SCOPE, b"", codec.pack({"count": STORED_COUNT}))


def _checkpoint_times(
    daemons: Daemons, database: Database, url: str, keys: int, changes: list[int]
) -> Iterator[Figures]:
    bursts = [1, *changes]  # the first only starts the interval
    conf = {
        "topology.state.url": url,
        "topology.state.namespace": "large",
        "topology.checkpoint.interval.secs": BURST_SECS,
        **{
            "benchmark.bursts": bursts,
            "benchmark.first.key": FIRST_KEY,
            "benchmark.stride": STRIDE,
        },
    }
    reports = sized.submit(daemons, "checkpointed.py", "bursts", keys, conf)
    query = "SELECT value FROM squall_state WHERE scope = ? AND name = ?"
    for burst, records in list(enumerate(accumulate(bursts)))[1:]:
        key = b"[%d]" % (FIRST_KEY + (records - 1) * STRIDE % keys)
        deadline = time.monotonic() + 90
        while codec.unpack(database.run(query, LARGE_SCOPE, key)[0][0])["count"] == STORED_COUNT:
            if time.monotonic() > deadline:
                raise RoundError("the last key's row has not got its new count")
            time.sleep(POLL_SECS)
        folded_at = time.monotonic()
        commit = daemons.wait_for("a commit", partial(reports.read, f"burst-{burst}"))
        counted = daemons.wait_for("the counts", partial(reports.read, f"counted-{burst}"))
        expect(counted["total"], records * (STORED_COUNT + 1))
        if counted["time"] > commit["cut"]:
            raise RoundError(f"the change took over {BURST_SECS} s to count")
        yield {"commit": commit["time"] - commit["cut"], "rows updated": folded_at - commit["cut"]}


WORKS = {
    "cost": cost,
    "recovery": recovery,
    "latency": latency,
    "large-sqlite": partial(large, on_sqlite=True),
    "large-postgresql": large,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes and durations")
    parser.add_argument("--rate", type=int, default=5000, help="records/s for latency and recovery")
    arguments = parser.parse_args()
    with sized.postgres() as server:
        for name in arguments.works:
            for label, figure in WORKS[name](server, arguments.scale, arguments.rate):
                print(f"{name:18}{label:56}{figure}", flush=True)


if __name__ == "__main__":
    main()
