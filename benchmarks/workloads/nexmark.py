"""NEXMark, an online auction: a generator of its events, and the right result of each query.

The queries are written from the benchmark's description. Where that leaves a choice, the docstring
of the function here gives it. There is one event each millisecond, so no two share a time.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from harness.records import START_MS, Record, Writer, read

Rows = Iterator[Record]
KINDS = ["person"] + ["auction"] * 3 + ["bid"] * 46
STATES = "AZ", "CA", "ID", "OR", "WA", "WY"
WINDOW_MS, SLIDE_MS = 10_000, 2000


def generate(folder: Path, count: int) -> None:
    chance = random.Random(0)
    last_person = last_auction = -1
    expiries = set()

    def recent(last: int, among: int) -> int:
        """One of the latest ids. Half the time it is a popular one, which changes now and then."""
        if chance.random() < 0.5:
            return last - last % (among // 10)
        return max(0, last - int(chance.random() * among))

    def price() -> int:
        return int(100 * 10 ** (4 * chance.random()))

    with (
        Writer(folder / "people") as people,
        Writer(folder / "auctions") as auctions,
        Writer(folder / "bids") as bids,
    ):
        for ts, kind in zip(range(START_MS, START_MS + count), cycle(KINDS)):
            if kind == "person":
                last_person += 1
                place = {"city": f"city-{chance.randrange(50)}", "state": chance.choice(STATES)}
                people.write({"ts": ts, "id": last_person, "name": f"name-{last_person}", **place})
            elif kind == "auction":
                last_auction += 1
                while (expires := ts + chance.randrange(1000, 4000)) in expiries:
                    pass  # Query 6 needs the order in which auctions close.
                expiries.add(expires)
                item = {"seller": recent(last_person, 1000), "category": chance.randrange(10, 15)}
                terms = {"reserve": price(), "expires": expires}
                auctions.write({"ts": ts, "id": last_auction, **item, **terms})
            else:
                bid = {"auction": recent(last_auction, 100), "bidder": recent(last_person, 1000)}
                bids.write({"ts": ts, **bid, "price": price()})


def _start(ts: int) -> int:
    """The start of the tumbling window, in seconds."""
    return ts // WINDOW_MS * WINDOW_MS // 1000


def q0(folder: Path) -> Rows:
    """Every bid, as it is."""
    return read(folder / "bids")


def q1(folder: Path) -> Rows:
    """Every bid, with its price in euros."""
    return (each | {"price": each["price"] * 0.908} for each in read(folder / "bids"))


def q2(folder: Path) -> Rows:
    """The prices that are bid in some auctions."""
    for each in read(folder / "bids"):
        if each["auction"] % 123 == 0:
            yield {"auction": each["auction"], "price": each["price"]}


def q3(folder: Path) -> Rows:
    """Who in three states sells in category 10. Sellers have always registered within a minute."""
    people = {each["id"]: each for each in read(folder / "people")}
    for each in read(folder / "auctions"):
        seller = people[each["seller"]]
        if each["category"] == 10 and seller["state"] in ("OR", "ID", "CA"):
            yield {name: seller[name] for name in ("name", "city", "state")} | {
                "auction": each["id"]
            }


def _sales(folder: Path) -> list[tuple[Record, int]]:
    """Each auction with its highest bid that is in time and meets the reserve, as they close."""
    auctions = {each["id"]: each for each in read(folder / "auctions")}
    prices = defaultdict[int, int](int)
    for bid in read(folder / "bids"):
        auction = auctions[bid["auction"]]
        if bid["ts"] < auction["expires"] and bid["price"] >= auction["reserve"]:
            prices[auction["id"]] = max(prices[auction["id"]], bid["price"])
    sales = [(auctions[number], price) for number, price in prices.items()]
    return sorted(sales, key=lambda sale: sale[0]["expires"])


def q4(folder: Path) -> Rows:
    """The mean closing price in each category, for each ten seconds."""
    prices = defaultdict(list)
    for auction, price in _sales(folder):
        prices[auction["category"], _start(auction["expires"])].append(price)
    for (category, start), own in prices.items():
        yield {"category": category, "start": start, "mean": sum(own) / len(own)}


def q5(folder: Path) -> Rows:
    """Every two seconds, the auction with the most bids in ten. The newest wins a tie."""
    counts = defaultdict[int, Counter[int]](Counter)
    for each in read(folder / "bids"):
        last = each["ts"] // SLIDE_MS * SLIDE_MS
        for start in range(last, last - WINDOW_MS, -SLIDE_MS):
            counts[start][each["auction"]] += 1
    for start, own in counts.items():
        bids, auction = max((bids, auction) for auction, bids in own.items())
        yield {"start": start // 1000, "auction": auction, "bids": bids}


def q6(folder: Path) -> Rows:
    """At each sale, the mean price of the seller's last ten."""
    prices = defaultdict(list)
    for auction, price in _sales(folder):
        own = prices[auction["seller"]]
        own[:] = [*own[-9:], price]
        yield {"seller": auction["seller"], "auction": auction["id"], "mean": sum(own) / len(own)}


def q7(folder: Path) -> Rows:
    """The highest bid of each ten seconds. The latest wins a tie."""
    best = defaultdict[int, tuple[int, ...]](tuple)
    for each in read(folder / "bids"):
        start = _start(each["ts"])
        best[start] = max(best[start], (each["price"], each["ts"], each["auction"], each["bidder"]))
    for price, ts, auction, bidder in best.values():
        yield {"ts": ts, "auction": auction, "bidder": bidder, "price": price}


def q8(folder: Path) -> Rows:
    """Who has registered and opened an auction in the same ten seconds."""
    sellers = {(each["seller"], _start(each["ts"])) for each in read(folder / "auctions")}
    for each in read(folder / "people"):
        if (each["id"], start := _start(each["ts"])) in sellers:
            yield {"person": each["id"], "name": each["name"], "start": start}


QUERIES = {each.__name__: each for each in (q0, q1, q2, q3, q4, q5, q6, q7, q8)}
