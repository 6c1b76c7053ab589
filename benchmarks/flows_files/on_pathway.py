"""The jobs on Pathway, in static mode with no persistence. The argument names one.

They use Pathway's own expressions, which run outside Python. A tumbling window is a `groupby` on
the window's start, with none of the work of `windowby`.
"""

import sys

import pathway as pw
from pathway import left, reducers, right, this

COLUMNS = {
    "orders": {"ts": float, "shop": str, "cents": int, "paid": bool},
    "people": {"ts": int, "number": int, "name": str, "city": str, "state": str},
    "auctions": dict.fromkeys(["ts", "number", "seller", "category", "reserve", "expires"], int),
    "bids": dict.fromkeys(["ts", "auction", "bidder", "price"], int),
}


def read(kind):
    paths = {"number": "/id"} if "number" in COLUMNS[kind] else None  # Pathway reserves `id`
    schema = pw.schema_from_types(**COLUMNS[kind])
    return pw.io.jsonlines.read(
        f"data/{kind}", schema=schema, mode="static", json_field_paths=paths
    )


def start_of(ms):
    return ms // 10_000 * 10


def revenue():
    paid = read("orders").filter(this.paid)
    by_minute = paid.select(this.shop, this.cents, minute=this.ts // 60 * 60)
    groups = by_minute.groupby(this.shop, this.minute)
    return groups.reduce(this.shop, this.minute, cents=reducers.sum(this.cents))


def q0():
    return read("bids")


def q1():
    return read("bids").with_columns(price=this.price * 0.908)


def q2():
    return read("bids").filter(this.auction % 123 == 0).select(this.auction, this.price)


def q3():
    people = read("people").filter(
        (this.state == "OR") | (this.state == "ID") | (this.state == "CA")
    )
    pairs = people.join(read("auctions").filter(this.category == 10), left.number == right.seller)
    return pairs.select(left.name, left.city, left.state, auction=right.number)


def sales():
    pairs = read("auctions").join(read("bids"), left.number == right.auction)
    columns = this.number, this.seller, this.category, this.expires
    bids = pairs.select(*columns, left.reserve, right.ts, right.price)
    valid = bids.filter((this.ts < this.expires) & (this.price >= this.reserve))
    return valid.groupby(*columns).reduce(*columns, price=reducers.max(this.price))


def q4():
    groups = sales().with_columns(start=start_of(this.expires)).groupby(this.category, this.start)
    return groups.reduce(this.category, this.start, mean=reducers.avg(this.price))


def q5():
    bids = read("bids").select(this.auction, last=this.ts // 2000 * 2)
    slices = bids.groupby(this.auction, this.last).reduce(
        this.auction, this.last, n=reducers.count()
    )
    starts = pw.make_tuple(*(this.last - secs for secs in range(0, 10, 2)))
    windows = slices.with_columns(start=starts).flatten(this.start)
    counts = windows.groupby(this.auction, this.start).reduce(
        this.start, pair=pw.make_tuple(reducers.sum(this.n), this.auction)
    )
    best = counts.groupby(this.start).reduce(this.start, pair=reducers.max(this.pair))
    return best.select(this.start, auction=this.pair[1], bids=this.pair[0])


def q6():
    @pw.udf(deterministic=True)
    def means(own: tuple) -> list[tuple[int, float]]:
        prices = [price for _, _, price in own]
        lasts = (prices[max(0, at - 9) : at + 1] for at in range(len(own)))
        return [(sale[1], sum(last) / len(last)) for sale, last in zip(own, lasts, strict=True)]

    in_order = reducers.sorted_tuple(pw.make_tuple(this.expires, this.number, this.price))
    sellers = sales().groupby(this.seller).reduce(this.seller, own=in_order)
    rows = sellers.select(this.seller, pair=means(this.own)).flatten(this.pair)
    return rows.select(this.seller, auction=this.pair[0], mean=this.pair[1])


def q7():
    names = "price", "ts", "auction", "bidder"
    bids = read("bids").select(
        start=start_of(this.ts), bid=pw.make_tuple(*(this[name] for name in names))
    )
    best = bids.groupby(this.start).reduce(bid=reducers.max(this.bid))
    return best.select(**{name: this.bid[at] for at, name in enumerate(names)})


def q8():
    people = read("people").with_columns(start=start_of(this.ts))
    auctions = read("auctions").with_columns(start=start_of(this.ts))
    sellers = auctions.groupby(this.seller, this.start).reduce(this.seller, this.start)
    pairs = people.join(sellers, left.number == right.seller, left.start == right.start)
    return pairs.select(left.name, left.start, person=left.number)


pw.io.jsonlines.write(globals()[sys.argv[1]](), "out/0.jsonl")
pw.run(monitoring_level=pw.MonitoringLevel.NONE)
