"""The jobs on Bytewax, with no snapshots. `job(NAME)` reads data/ into out/.

It parses and writes JSON in batches, with msgspec. Queries 4 and 6 are missing, because they close
an auction at a time of the stream. Bytewax has a watermark only for each key, and timers only on
the system's clock. Query 5 takes it minutes, so flows.py leaves that out.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import bytewax.operators as op
import bytewax.operators.windowing as win
import msgspec
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition

flow = Dataflow("job")
decoder, encoder = msgspec.json.Decoder(), msgspec.json.Encoder()
EPOCH = datetime.fromtimestamp(0, UTC)


class Output(DynamicSink, StatelessSinkPartition):
    def build(self, _, worker, __):
        self.file = Path(f"out/{worker}.jsonl").open("wb")  # noqa: SIM115
        return self

    def write_batch(self, items):
        self.file.write(encoder.encode_lines(items))

    def close(self):
        self.file.close()


def read(kind):
    lines = op.input(kind, flow, DirSource(Path("data", kind), batch_size=5000))
    return op.flat_map_batch(
        f"{kind}-json", lines, lambda own: decoder.decode_lines("\n".join(own))
    )


def clock(secs_of):
    """Nothing holds one file's reader back for another's, so a short wait would lose records."""
    return win.EventClock(
        lambda each: datetime.fromtimestamp(secs_of(each), UTC), timedelta(days=1)
    )


def tumbling(secs):
    return win.TumblingWindower(timedelta(seconds=secs), EPOCH)


def fold(name, keyed, secs_of, windower, initial, function, merge):
    """Gives `(key, (the window's number, value))`."""
    arguments = name, keyed, clock(secs_of), windower, initial, function, merge
    return win.fold_window(*arguments, ordered=False).down


def event_secs(event):
    return event["ts"] / 1000


def revenue():
    paid = op.filter("paid", read("orders"), lambda order: order["paid"])
    totals = fold(
        "sum",
        op.key_on("shop", paid, lambda order: order["shop"]),
        lambda order: order["ts"],
        tumbling(60),
        int,
        lambda total, order: total + order["cents"],
        int.__add__,
    )
    return op.map("row", totals, lambda e: {"shop": e[0], "minute": e[1][0] * 60, "cents": e[1][1]})


def q0():
    return read("bids")


def q1():
    return op.map("euros", read("bids"), lambda bid: bid | {"price": bid["price"] * 0.908})


def q2():
    chosen = op.filter("some", read("bids"), lambda bid: bid["auction"] % 123 == 0)
    return op.map("row", chosen, lambda bid: {"auction": bid["auction"], "price": bid["price"]})


def q3():
    def join(state, event):
        person, waiting = state or (None, [])
        if "name" in event:
            person = {name: event[name] for name in ("name", "city", "state")}
        else:
            waiting.append(event["id"])
        if person is None:
            return (None, waiting), []
        return (person, []), [person | {"auction": each} for each in waiting]

    people = op.filter("local", read("people"), lambda each: each["state"] in ("OR", "ID", "CA"))
    auctions = op.filter("category", read("auctions"), lambda each: each["category"] == 10)
    events = op.merge(
        "events",
        op.key_on("id", people, lambda person: str(person["id"])),
        op.key_on("seller", auctions, lambda auction: str(auction["seller"])),
    )
    return op.key_rm("row", op.stateful_flat_map("join", events, join))


def q5():
    bids = op.key_on("auction", read("bids"), lambda bid: str(bid["auction"]))
    sliding = win.SlidingWindower(timedelta(seconds=10), timedelta(seconds=2), EPOCH)
    counts = fold("count", bids, event_secs, sliding, int, lambda n, _: n + 1, int.__add__)
    by_window = op.map(
        "window", counts, lambda e: (str(e[1][0]), (e[1][1], int(e[0]), e[1][0] * 2))
    )
    best = fold("best", by_window, lambda each: each[2], tumbling(2), tuple, max, max)
    names = "bids", "auction", "start"
    return op.map("row", best, lambda each: dict(zip(names, each[1][1], strict=True)))


def q7():
    def higher(one, other):
        return one if one and (one["price"], one["ts"]) > (other["price"], other["ts"]) else other

    # With the window as the key, every worker has a share.
    bids = op.key_on("window", read("bids"), lambda bid: str(bid["ts"] // 10_000))
    best = fold("best", bids, event_secs, tumbling(10), dict, higher, higher)
    return op.map("row", best, lambda each: each[1][1])


def q8():
    def row(result):
        _, (window, both) = result
        if "name" in both and "seller" in both:
            return {"person": both["seller"], "name": both["name"], "start": window * 10}

    events = op.merge(
        "events",
        op.key_on("id", read("people"), lambda person: str(person["id"])),
        op.key_on("seller", read("auctions"), lambda auction: str(auction["seller"])),
    )
    joined = fold("join", events, event_secs, tumbling(10), dict, dict.__or__, dict.__or__)
    return op.filter_map("row", joined, row)


def job(name):
    op.output("out", globals()[name](), Output())
    return flow
