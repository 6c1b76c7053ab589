"""A bolt's inputs, timers and expiry take turns by event time, however fast the inputs come."""

import random

import pytest

from squall.state import StatefulBolt
from squall.testing import BoltTester


class Visits(StatefulBolt):
    outputs = ["key", "time", "what", "count"]
    time_field, lag_secs, expire_secs, record_id = "time", 3, 25, ["time"]
    cached_keys = 2

    def update(self, state, tup):
        state["n"] = state.get("n", 0) + 1
        self.set_key_timer(10)

    def report(self, state, tup):
        key, time, kind = tup.values
        if kind != "duplicate":
            anchors = {"list": [tup], "tuple": (tup,), "bad": [tup], "worse": (tup,)}.get(kind)
            self.emit([key, time, "input", state["n"]], anchors=anchors)
        assert kind not in ("bad", "worse", "worst")

    def process_key_timer(self, state, timer):
        self.emit([*timer.key, timer.time, "timer", state["n"]])


def start(bolt):
    return BoltTester(bolt, ["key", "time", "kind"], key=["key"], raise_errors=False)


def one_by_one(rows):
    for key in {each[0] for each in rows}:
        times = [t for k, t, kind in rows if k == key and kind in ("plain", "list", "tuple")]
        count = 0
        for before, time, after in zip([-99, *times], times, [*times[1:], 10**9], strict=False):
            count = 1 if time > before + 25 else count + 1
            yield key, time, "input", count
            if after > time + 10:
                yield key, time + 10, "timer", count


@pytest.mark.parametrize("step", [400, 17, 5])
def test_results_do_not_depend_on_how_many_inputs_come_at_once(step):
    rng, rows = random.Random(step), []
    for n in range(200):
        rows.append([rng.choice("aaaabbc"), 2 * n, rng.choice(["plain", "list", "tuple"])])
        if rng.random() < 0.1:
            rows.append([*rows[-1][:2], "duplicate"])
    with start(Visits) as tester:
        for first in range(0, len(rows), step):
            tester.send(*rows[first : first + step])
            if rng.random() < 0.2:
                tester.restart()
        tester.end_input()
        assert sorted(tester.emitted()) == sorted(one_by_one(rows))


def test_an_input_that_fails_after_it_has_waited_leaves_only_a_dead_letter():
    rows = [
        ["a", 0, "plain"],
        ["a", 11, "bad"],
        ["a", 12, "worse"],
        ["a", 13, "worst"],
        ["a", 14, "plain"],
    ]
    with start(Visits) as tester:
        tester.send(*rows)
        tester.end_input()
        assert tester.emitted() == list(one_by_one(rows))
        assert tester.dead_letters() == list(map(tuple, rows[1:4]))


def test_an_update_that_removes_event_time_releases_the_inputs_that_wait(monkeypatch):
    with start(Visits) as tester:
        tester.send(["a", 0, "plain"], ["a", 11, "plain"])
        assert tester.emitted() == [("a", 0, "input", 1)]
        monkeypatch.setattr(Visits, "time_field", None)
        tester.restart()
        tester.advance(1)
        assert tester.emitted()[1:] == [("a", 11, "input", 2)]
