"""Jobs on event time give the answer of a batch computation, on default settings."""

from collections import Counter
from random import Random

import pytest

from squall import Bolt, Grouping
from squall.state import Session, Sliding, Tumbling
from timed_jobs import BY_KEY, UNTIL_DONE, FoldedSums, Sums, batch_sums, job, reading, sums

MINUTES, HOURS, TENS = Tumbling(secs=60), Tumbling(secs=3600), Tumbling(secs=10)


def log(seed, count, secs, keys="abcdefgh"):
    random = Random(seed)
    times = sorted(random.randrange(secs) for _ in range(count))
    return [(random.choice(keys), time, random.randint(1, 99)) for time in times]


def read(cluster, turns, *spouts, secs=0.6):
    for _ in range(turns):
        for spout in spouts or ["logs"]:
            cluster.next_tuple(spout)
        cluster.advance(secs)


def single(written, spout, bolt, conf=None, par=2):
    logs = spout.spec()
    return job(written, conf, logs=logs, windows=bolt.spec(inputs={logs: BY_KEY}, par=par))


def test_sessions_from_two_ordered_logs():
    logs, shape, written = (
        {"a": log(1, 1500, 20_000), "b": log(2, 1500, 20_000)},
        Session(gap_secs=30),
        [],
    )
    with single(written, reading(logs, speeds={"a": 300}), sums(shape), UNTIL_DONE) as cluster:
        read(cluster, 29)
        assert len(written) > 1000  # they come as the slower log is read
        read(cluster, 3)
        assert sorted(written) == batch_sums(shape, logs["a"] + logs["b"])


@pytest.mark.parametrize("time_field", ["start", "end"])
def test_a_top_list_from_sliding_windows(time_field):
    def process_window(self, window):
        ranked = sorted(window.values, key=lambda each: (-each.cents, each.key))
        self.emit([window.start, "".join(each.key for each in ranked[:3])])

    records, shape, written = log(3, 1000, 560), Sliding(secs=60, every=10), []
    logs = reading({"a": records}).spec()
    counts = sums(shape).spec(inputs={logs: BY_KEY}, par=3)
    top = sums(TENS, time_field=time_field, process_window=process_window, outputs=["at", "top"])
    top = top.spec(inputs={counts: Grouping.GLOBAL})
    expected = {}
    for key, start, end, _ in sorted(batch_sums(shape, records), key=lambda each: -each[3]):
        at = start if time_field == "start" else end
        expected[at] = (expected.get(at, "") + key)[:3]
    with job(written, UNTIL_DONE, logs=logs, counts=counts, top=top) as cluster:
        read(cluster, 10)
        closed = {each[1] for each in cluster.emitted("counts")}
        assert len(written) == len(closed) > 20  # each list comes as soon as its counts have
        read(cluster, 12)
        assert len(written) == 61
        assert dict(written) == expected


def test_a_backlog_of_two_files_through_minutes_into_hours():
    files, written = {"a": log(4, 600, 4 * 3600), "b": log(5, 600, 4 * 3600)}, []
    logs = reading(files, speeds={"a": 600, "b": 40}).spec()
    minutes = sums(MINUTES).spec(inputs={logs: BY_KEY}, par=2)
    hours = sums(HOURS, time_field="start").spec(inputs={minutes: BY_KEY}, par=2)
    with job(written, UNTIL_DONE, logs=logs, minutes=minutes, hours=hours) as cluster:
        read(cluster, 17, secs=10)
        assert sorted(written) == batch_sums(HOURS, files["a"] + files["b"])


@pytest.mark.parametrize(
    ("conf", "counts"),
    [
        (UNTIL_DONE, [400, 400, 200]),
        (UNTIL_DONE | {"topology.keep.open": True}, [400, 400]),
        ({}, [400, 400]),
    ],
)
def test_hourly_counts_of_a_finished_file(conf, counts):
    spout, written = reading({"a": [("k", 9 * n, 1) for n in range(1000)]}, speeds={"a": 1000}), []
    with single(written, spout, sums(HOURS), conf) as cluster:
        read(cluster, 2)
        assert [each[3] for each in written] == counts


def test_with_idle_secs_the_clock_closes_the_last_window_of_a_finished_file():
    written = []
    with single(written, reading({"a": [("k", 1, 7)]}), sums(TENS, idle_secs=5)) as cluster:
        read(cluster, 2)
        cluster.restart("windows")
        cluster.advance(20)
        assert written == [("k", 0, 10, 7)]


@pytest.mark.parametrize("ahead", [300, 3000])
@pytest.mark.parametrize("speed", [1, 4, 11])
def test_one_reading_that_is_stamped_ahead_makes_no_other_late(tmp_path, ahead, speed):
    records, written = [("ab"[n % 2], 3 * n, 1) for n in range(33)], []
    records[10] = ("wrong", 30 + ahead, 1)
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
    for known, ends in (records[:11], False), (records, True):  # the second is a new submit
        spout = reading({"a": known}, ends, {"a": speed})
        with single(written, spout, sums(TENS), conf | (UNTIL_DONE if ends else {})) as cluster:
            read(cluster, 22 // speed + 2)
    assert sorted(written) == batch_sums(TENS, records)


class Filter(Bolt):
    outputs = ["key", "time", "cents"]

    def process(self, tup):
        if tup.values.cents:
            self.emit(tup.values)


@pytest.mark.parametrize("first_cents", [70, 0])  # the filter drops a 0
def test_one_side_of_a_join_pauses_and_then_catches_up(first_cents):
    orders, payments, written = [], [], []
    left, right = reading({"o": orders}, False).spec(), reading({"p": payments}, False).spec()
    kept = Filter.spec(inputs=[right])
    join = sums(TENS).spec(inputs={left: BY_KEY, kept: BY_KEY}, par=2)
    with job(written, left=left, right=right, kept=kept, join=join) as cluster:
        for second in range(0, 300, 5):
            orders.append(("k", second, 40))
            for _ in range(0 if 20 <= second < 175 else 1 if second <= 175 else 4):
                if (time := 5 * len(payments)) <= second:
                    payments.append(("k", time, first_cents if time == 20 else 70))
            read(cluster, 1, "left", "right", secs=5)
            problem = cluster._checkpoints.agent.coordinator.progress(cluster.now).problem
            if second in (50, 150, 250):
                assert ("waits for p of [right]" in problem) == (second == 150)
        assert written == batch_sums(TENS, orders + payments)[:28]


def test_a_join_waits_for_a_source_that_has_no_split_yet():
    files, written = {}, []
    left, right = reading({"o": [("k", n, 1) for n in range(40)]}, False), reading(files, False)
    left, right = left.spec(), right.spec()
    join = sums(TENS).spec(inputs={left: BY_KEY, right: BY_KEY})
    with job(written, left=left, right=right, join=join) as cluster:
        read(cluster, 3, "left", "right", secs=60)
        files["p"] = [("k", n, 100) for n in range(20)]
        read(cluster, 2, "left", "right")
        assert written == [("k", 0, 10, 1010)]


@pytest.mark.parametrize("other", ["quiet", "filtered"])
def test_a_split_that_brings_nothing_is_passed_over_while_the_others_flow(other):
    files, written = {"a": [], "b": [("k", 0, 1)]}, []
    logs = reading(files, False).spec()
    kept = Filter.spec(inputs=[logs])
    with job(written, logs=logs, kept=kept, sums=sums(TENS).spec(inputs={kept: BY_KEY})) as cluster:
        for second in range(20):
            files["a"].append(("k", second, 1))
            files["b"] += [("k", second, 0)] * (other == "filtered")
            read(cluster, 1, secs=1)
        assert written == [("k", 0, 10, 11)]


def test_one_tuple_without_an_anchor_does_not_stop_time():
    class Once(Filter):
        def process(self, tup):
            self.emit(tup.values, anchors=[tup] if tup.values.time else [])

    records, written = [], []
    logs = reading({"a": records}, False).spec()
    once = Once.spec(inputs=[logs])
    with job(written, logs=logs, once=once, sums=sums(TENS).spec(inputs={once: BY_KEY})) as cluster:
        for second in range(20):
            records.append(("k", second, 1))
            read(cluster, 1, secs=1)
        assert written == [("k", 0, 10, 10)]


@pytest.mark.parametrize("base", [Sums, FoldedSums])
@pytest.mark.parametrize(
    ("shape", "cents"), [(HOURS, [5]), (Session(gap_secs=60), [5]), (Tumbling(count=3), [3, 2])]
)
def test_at_the_end_windows_without_event_time_are_emitted_as_they_are(shape, cents, base):
    bolt, written = sums(shape, base, time_field=None), []
    with single(written, reading({"a": [("k", 0, 1)] * 5}), bolt, UNTIL_DONE) as cluster:
        read(cluster, 2)
        assert [each[3] for each in written] == cents


class Holds(Filter):
    """Keeps some inputs unacked for a few ticks, so that later ones overtake them."""

    auto_ack = False

    def initialize(self, conf, context):
        self.held = []

    def process(self, tup):
        self.held.append(tup)
        if tup.values.cents % 5 != 1:
            self.let_go(self.held.pop())

    def process_tick(self, tick):
        for tup in self.held:
            self.let_go(tup)
        self.held = []

    def let_go(self, tup):
        if tup.values.cents:
            self.emit(tup.values, anchors=[tup])
        self.ack(tup)


def any_shape(random, scale=1):
    size = random.randint(2, 12) * scale
    shapes = Tumbling(secs=size), Sliding(secs=size, every=random.randint(size // 4 + 1, size))
    return random.choice([*shapes, Session(gap_secs=size)])


def any_log(random, lag):
    times = sorted(random.randrange(300) for _ in range(random.choice([0, 1, 40, 120])))
    times.sort(key=lambda time: time + random.uniform(0, lag))
    odds = random.choice([0, 0.3, 0.3, 1])  # that a record is filtered out
    cents = [0 if random.random() < odds else random.randint(1, 99) for _ in times]
    return list(zip(random.choices("abcde", k=len(times)), times, cents, strict=True))


def check_any_job(seed):
    random, written = Random(seed), []
    lag, specs, records, filters = random.choice([0, 5, 30]), {}, [], {}
    for source in "xy"[: random.randint(1, 2)]:
        files = {name: any_log(random, lag) for name in "abc"[: random.randint(1, 3)]}
        speeds = {name: random.choice([5, 9, 40]) for name in files}
        records += [each for own in files.values() for each in own if each[2]]
        specs[source] = reading(files, speeds=speeds).spec(par=random.randint(1, 2))
        specs[f"{source}_kept"] = kept = random.choice([Filter, Holds]).spec(
            inputs=[specs[source]],
            par=random.randint(1, 2),
            config={"topology.tick.tuple.freq.secs": random.randint(1, 4)},
        )
        filters[kept] = BY_KEY
    spouts, shape = [each for each in specs if "_" not in each], any_shape(random)
    first = sums(shape, random.choice([Sums, FoldedSums]), lag_secs=lag)
    specs["first"] = first.spec(inputs=filters, par=random.randint(1, 3))
    expected = batch_sums(shape, records)
    if field := random.choice([None, "start", "end"]):
        shape = any_shape(random, scale=3)
        second = sums(shape, random.choice([Sums, FoldedSums]), time_field=field)
        specs["second"] = second.spec(inputs={specs["first"]: BY_KEY}, par=random.randint(1, 2))
        expected = batch_sums(shape, [(e[0], e[1 + (field == "end")], e[3]) for e in expected])
    conf = UNTIL_DONE | {"topology.checkpoint.interval.secs": random.choice([0, 1, 3])}
    with job(written, conf, **specs) as cluster:
        for _ in range(20):
            read(cluster, 1, random.choice(spouts), secs=random.choice([0, 0.5, 2]))
            if random.random() < 0.15:
                cluster.restart(random.choice([*specs, "table"]))
        read(cluster, 25, *spouts, secs=0.3)
        cluster.advance(10)
        assert Counter(written) == Counter(expected)
        assert [each for name in specs for each in cluster.dead_letters(name)] == []


@pytest.mark.parametrize("seed", range(12))
def test_any_job_gives_the_answer_of_a_batch(seed):
    check_any_job(seed)


def test_the_last_records_close_windows_though_earlier_ones_arrive_after_them():
    class Reverse(Bolt):
        outputs = ["key", "time", "cents"]

        def process_all(self, tups):
            for tup in reversed(tups):
                self.emit(tup.values, anchors=[tup])

    records, written = [("k", time, 1) for time in (1, 2, 3, 4, 100, 101)], []
    logs = reading({"a": records}, speeds={"a": 6}).spec()
    mixed = Reverse.spec(inputs=[logs])
    windows = sums(TENS).spec(inputs={mixed: BY_KEY})
    conf = {"topology.checkpoint.interval.secs": 1}
    with job(written, conf, logs=logs, mixed=mixed, windows=windows) as cluster:
        read(cluster, 8)
        assert written == [("k", 0, 10, 4)]


def test_a_time_that_awaits_confirmation_outlasts_a_rollback():
    records, written = [("k", time, 1) for time in (1, 100, 101)], []
    with single(written, reading({"a": records}, speeds={"a": 1}), sums(TENS)) as cluster:
        read(cluster, 2)
        cluster.restart("windows")
        read(cluster, 2)
        assert written == [("k", 0, 10, 1)]
