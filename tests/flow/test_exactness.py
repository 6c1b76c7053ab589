"""Random records, crashes, fusing and task counts give what a plain batch computation does."""

import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from math import fsum

import pytest

from squall.flow import Flow, Session, Sliding, Tumbling
from squall.testing import FlowTester

SEEDS = int(os.environ.get("SQUALL_FLOW_SEEDS", "4"))
LAG, WITHIN = 4, 3


@dataclass(frozen=True)
class Event:
    id: int
    key: tuple
    time: float
    amount: float


def events(rng, first_id, count):
    """In order, but for the lag."""
    return [
        Event(
            first_id + n, ("k", rng.randrange(5)), n / 2 + rng.randrange(LAG), rng.uniform(-9, 99)
        )
        for n in range(count)
    ]


def copies_of(event):
    return [event] * (event.id % 3)


def grouped(pairs):
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return found


def sessions(times, gap):
    found = []
    for time in sorted(times):
        if found and time < found[-1][1]:
            found[-1][1:] = time + gap, found[-1][2] + 1
        else:
            found.append([time, time + gap, 1])
    return found


def expected(left, right):
    kept = [each for event in left + right if event.amount > 0 for each in copies_of(event)]
    tens = grouped(((e.key, e.time // 10 * 10), e.amount) for e in kept)
    sums = [(key, start, start + 10, fsum(amounts)) for (key, start), amounts in tens.items()]
    slid = grouped(((e.key, e.time // 4 * 4 - back), e.id) for e in kept for back in (0, 4, 8))
    times = grouped((each.key, each.time) for each in kept)
    pairs = [
        (one.id, other.id)
        for one in left
        for other in right
        if one.key == other.key and abs(one.time - other.time) <= WITHIN
    ]
    pairs += [(each.id, None) for each in left if each.id not in dict(pairs)]
    return {
        "sums": sums,
        "best": [
            (0, start, start + 30, max(own))
            for start, own in grouped((s // 30 * 30, v) for _, s, _, v in sums).items()
        ],
        "tops": [(k, s, s + 12, sorted(ids)[::-1][:2]) for (k, s), ids in slid.items()],
        "sessions": [(key, *each) for key, own in times.items() for each in sessions(own, 2)],
        "counts": [(key, n + 1) for key, own in times.items() for n in range(len(own))],
        "pairs": pairs,
        "joined": [(0, 0, 10**6, len(pairs))],
        "ids": {each.id for each in kept},
    }


def build(rng):
    flow = Flow(tasks=rng.choice([1, 2, 3]))

    def maybe_shuffle(stream):
        return stream.shuffle(tasks=rng.choice([1, 2])) if rng.random() < 0.3 else stream

    left, right = (flow.read([], time=lambda e: e.time, lag_secs=LAG) for _ in range(2))
    positive = maybe_shuffle(left.merge(right)).filter(lambda e: e.amount > 0)
    kept = maybe_shuffle(maybe_shuffle(positive).flat_map(copies_of))
    keyed = kept.key_by(lambda e: e.key)
    sums = keyed.window(Tumbling(secs=10)).sum(lambda e: e.amount)
    by_key = [each.key_by(lambda e: e.key) for each in (maybe_shuffle(left), right)]
    joined = by_key[0].join(by_key[1], within_secs=WITHIN, how="left")
    tops = keyed.window(Sliding(secs=12, every=4)).top(2, lambda e: e.id)
    outputs = {
        "sums": sums,
        "best": maybe_shuffle(sums)
        .key_by(lambda _: 0)
        .window(Tumbling(secs=30))
        .max(lambda r: r.value),
        "tops": tops.map(lambda r: (*r[:3], [each.id for each in r.value])),
        "sessions": keyed.window(Session(gap_secs=2)).count(),
        "counts": keyed.count(),
        "pairs": joined.map(lambda pair: (pair[0].id, pair[1] and pair[1].id)),
        "joined": joined.key_by(lambda _: 0).window(Tumbling(secs=10**6)).count(),
        "ids": kept.key_by(lambda e: e.id).distinct().map(lambda e: e.id),
    }
    return flow, left, right, outputs


def as_multiset(results):
    def normal(value):
        if isinstance(value, list | tuple):
            return tuple(map(normal, value))
        return value

    return Counter(map(normal, results))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_results_equal_a_batch_computation(seed):
    rng = random.Random(seed)
    flow, left, right, outputs = build(rng)
    inputs = {left: events(rng, 0, 120), right: events(rng, 1000, 90)}
    unfed = {source: list(own) for source, own in inputs.items()}
    conf = {"topology.checkpoint.interval.secs": 1}
    with FlowTester(flow, *outputs.values(), conf=conf) as tester:
        while sources := [source for source, own in unfed.items() if own]:
            source, count = rng.choice(sources), rng.randrange(1, 30)
            tester.feed(source, unfed[source][:count])
            del unfed[source][:count]
            if rng.random() < 0.3:  # with work that no checkpoint holds yet
                tester.cluster.restart(rng.choice(tester.components))
            if rng.random() < 0.6:
                tester.advance(1)
        assert tester.results(outputs["sums"]), "windows must close before the input ends"
        tester.end_input()
        assert tester.dead_letters() == []
        for name, wanted in expected(*inputs.values()).items():
            assert as_multiset(tester.results(outputs[name])) == as_multiset(wanted), name
