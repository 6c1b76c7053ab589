"""tests/java/hosted/Windows.java: windowed bolts, stateful bolts and the Streams API."""

from collections import Counter

import pytest

from hosted.systems import started
from waiting import until

pytestmark = pytest.mark.heavy

NUMBERS = list(range(60))


@pytest.fixture(scope="module")
def windows(system, code):
    with system.running(code("Windows"), "Windows") as topology:
        yield started(topology, "numbers", "held", "events")


def contents(windows, component, count):
    return [numbers for numbers, _ in windows.notes(f"{component}-sink", "got", count)]


def test_windows_by_count(windows):
    starts = range(0, 60, 10)
    assert contents(windows, "tumbling", 6) == [NUMBERS[n : n + 10] for n in starts]
    assert contents(windows, "sliding", 6) == [NUMBERS[max(n - 10, 0) : n + 10] for n in starts]


def test_a_sliding_window_holds_its_acks_until_its_tuples_expire(windows):
    contents(windows, "sliding", 6)
    assert sorted(windows.notes("numbers", "ack", 40)) == NUMBERS[:40]
    assert windows.notes("numbers", "fail") == []


def test_a_timer_thread_emits_windows_by_event_time_and_a_late_tuple_is_set_aside(windows):
    ends = range(1_005_000, 1_055_000, 5000)
    expected = [
        [[n for n in NUMBERS if end - 10_000 < 1_000_001 + 700 * n <= end], end] for end in ends
    ]
    assert windows.notes("event-time-sink", "got", len(ends)) == expected
    assert windows.notes("late", "got", 1) == [-1]


def test_a_join_of_two_streams(windows):
    expected = [[n, f"name{n % 7}"] for n in NUMBERS if n % 7 < 5]
    assert sorted(windows.notes("join-sink", "got", len(expected))) == expected


def test_a_stateful_bolt_commits_each_keys_sum_at_one_task(windows):
    def committed():
        latest = [each[-1] for each in windows.by_task("sums", "commit").values()]
        return sorted(pair for sums in latest for pair in sums.items())

    until(lambda: committed() == [(f"key{k}", sum(NUMBERS[k::7])) for k in range(7)], 60)


def test_a_stateful_windowed_bolt_keeps_a_total(windows):
    assert windows.notes("total", "got", 3) == [sum(NUMBERS[:end]) for end in (20, 40, 60)]


def test_the_streams_api_reduces_a_window_by_key(windows):
    expected = [[k, sum(n * n for n in NUMBERS if n % 2 and n % 3 == k)] for k in range(3)]
    assert sorted(windows.notes("squares", "got", 3)) == expected


def test_the_streams_api_updates_state_by_key(windows):
    expected = Counter(f"word{n % 5}" for n in NUMBERS for _ in range(n % 4))
    until(lambda: len(windows.notes("counts", "got")) >= expected.total(), 60)
    assert dict(windows.notes("counts", "got")) == expected
