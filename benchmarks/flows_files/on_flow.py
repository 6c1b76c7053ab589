"""The jobs as flows, with default settings. The argument names one. It reads data/ into out/."""

import sys

from squall.flow import Files, Flow, Sliding, Tumbling

flow = Flow()
TEN_SECONDS = Tumbling(secs=10)


def revenue():
    orders = flow.read(Files("data/orders/*.jsonl"), time=lambda order: order["ts"])
    return (
        orders.filter(lambda order: order["paid"])
        .key_by(lambda order: order["shop"])
        .window(Tumbling(secs=60))
        .sum(lambda order: order["cents"])
        .map(lambda result: {"shop": result.key, "minute": result.start, "cents": result.value})
    )


def read(kind):
    return flow.read(Files(f"data/{kind}/*.jsonl"))


def timed(kind):
    return flow.read(Files(f"data/{kind}/*.jsonl"), time=lambda each: each["ts"], time_unit="ms")


def q0():
    return read("bids")


def q1():
    return read("bids").map(lambda bid: bid | {"price": bid["price"] * 0.908})


def q2():
    chosen = read("bids").filter(lambda bid: bid["auction"] % 123 == 0)
    return chosen.map(lambda bid: {"auction": bid["auction"], "price": bid["price"]})


def q3():
    def row(pair):
        person, auction = pair
        return {name: person[name] for name in ("name", "city", "state")} | {
            "auction": auction["id"]
        }

    people = timed("people").filter(lambda person: person["state"] in ("OR", "ID", "CA"))
    auctions = timed("auctions").filter(lambda auction: auction["category"] == 10)
    by_seller = auctions.key_by(lambda auction: auction["seller"])
    return people.key_by(lambda person: person["id"]).join(by_seller, within_secs=60).map(row)


def sales():
    def note(context, event):
        if "expires" in event:
            context.state["auction"] = event
            context.set_timer(at=event["expires"] / 1000)
        else:
            context.state.setdefault("bids", []).append([event["ts"], event["price"]])

    def close(context, _):
        auction, bids = context.state.pop("auction"), context.state.pop("bids", [])
        best = max((price for ts, price in bids if ts < auction["expires"]), default=0)
        if best >= auction["reserve"]:
            yield auction | {"price": best}

    events = timed("auctions").merge(timed("bids"))
    by_auction = events.key_by(lambda event: event["id" if "expires" in event else "auction"])
    return by_auction.process(note, on_timer=close, expire_secs=10)


def q4():
    windows = sales().key_by(lambda sale: sale["category"]).window(TEN_SECONDS)
    means = windows.mean(lambda sale: sale["price"])
    return means.map(lambda each: {"category": each.key, "start": each.start, "mean": each.value})


def q5():
    bids = timed("bids").key_by(lambda bid: bid["auction"])
    counts = bids.window(Sliding(secs=10, every=2)).count()
    windows = counts.key_by(lambda count: count.start).window(Tumbling(secs=2))
    best = windows.max(lambda count: (count.value, count.key))
    return best.map(
        lambda each: {"start": each.key, "auction": each.value[1], "bids": each.value[0]}
    )


def q6():
    def hold(context, sale):
        """Sales come from several tasks. The timers put them in the order of their times."""
        context.state[str(sale["id"])] = sale["price"]
        context.set_timer(0, name=str(sale["id"]))

    def report(context, auction):
        state = context.state
        last = state["last"] = [*state.get("last", [])[-9:], state.pop(auction)]
        yield {"seller": context.key, "auction": int(auction), "mean": sum(last) / len(last)}

    return sales().key_by(lambda sale: sale["seller"]).process(hold, on_timer=report)


def q7():
    windows = timed("bids").key_by(lambda _: "all").window(TEN_SECONDS)
    return windows.max(by=lambda bid: (bid["price"], bid["ts"])).map(lambda each: each.value)


def q8():
    people = timed("people").key_by(lambda person: (person["id"], person["ts"] // 10_000))
    auctions = timed("auctions").key_by(lambda each: (each["seller"], each["ts"] // 10_000))
    sellers = people.join(auctions.distinct(expire_secs=20), within_secs=10)
    return sellers.map(lambda pair: pair[0]).map(
        lambda each: {
            "person": each["id"],
            "name": each["name"],
            "start": each["ts"] // 10_000 * 10,
        }
    )


globals()[sys.argv[1]]().write(Files("out"))

if __name__ == "__main__":
    flow.run()
