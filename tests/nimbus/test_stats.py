"""What Nimbus makes of workers' reports."""

from records import slots
from squall.cluster.protocol.messages import Report
from squall.cluster.store.records import Assignment, Placement
from squall.nimbus.stats.topology import TopologyStats
from squall.nimbus.views.summaries import within_a_frame
from squall.thrift.idl import storm

A, B = slots(1, 2)
EMITTED = ("emitted", "", "default")


def report(slot=A, started_at=0, emitted=0, epoch=1, **rest):
    counters = {1: {EMITTED: emitted}}
    return Report(
        topology_id="t", epoch=epoch, slot=slot, started_at=started_at, counters=counters, **rest
    )


def test_counts_carry_over_a_restart_and_age_out_of_windows():
    stats = TopologyStats()
    for now, each in [
        (1, report(emitted=10)),
        (500, report(emitted=15)),
        (501, report(emitted=15)),
        (700, report(started_at=699, emitted=2)),
    ]:
        stats.record(each, now)
    windows = {
        name: stats.counters([1], name, 700)[EMITTED] for name in ("600", "10800", ":all-time")
    }
    assert windows == {"600": 7, "10800": 17, ":all-time": 17}


def test_idle_workers_are_not_drained_while_a_batch_is_under_way():
    stats, assignment = TopologyStats(), Assignment(1, (Placement(A, ()), Placement(B, ())))
    stats.record(report(A, drained={1: (5, 0)}), 0)
    for each, drained in [
        (report(B), False),
        (report(B, drained={0: (0, 4)}), False),
        (report(B, drained={0: (0, 5)}, epoch=0), False),
        (report(B, drained={0: (0, 5)}), True),
    ]:
        stats.record(each, 0)
        assert stats.is_drained(assignment) == drained


def test_a_report_that_comes_late_is_not_counted_again():
    stats = TopologyStats()
    for number in 5, 2, 6:
        stats.record(report(emitted=10 * number, number=number), 0)
    assert stats.counters([1], ":all-time", 0)[EMITTED] == 60


def test_the_errors_of_many_components_fit_a_java_clients_frame():
    def errors(components):
        texts = [f"{n} " + "語" * 4000 for n in range(10)]
        given = {str(c): [storm.ErrorInfo(each, 0) for each in texts] for c in range(components)}
        return within_a_frame(given | {"sound": []})

    assert len(errors(2)["0"]) == 10
    for found in errors(30), errors(300):
        assert sum(len(e.error.encode()) for each in found.values() for e in each) < 1 << 19
        assert found["29"][0].error.startswith("0 語")
