"""The fault suite, and proof that it can fail. `make faults` is the long run."""

import pytest

from faults.audit import Audit
from faults.exact import audit as exact
from faults.suite import run_seed, summary, violations
from tools import require_namespaces

KINDS = 24
# Python runs this file as it starts, so it reaches the workers without any switch in Squall.
SABOTAGE = """
import sys

if "squall.worker" in sys.orig_argv:
    from squall.stream.ledger import Ledger

    Ledger.fail = lambda self, root, failure: root in self._open and {}
"""
# Each commit stores the positions that the sources had at the checkpoint before.
STALE_POSITIONS = """
import sys

if "squall.state.checkpoints" in sys.orig_argv:
    from squall.state.checkpoints.commits import CheckpointTables

    add_parts, earlier = CheckpointTables.add_parts, {}

    def stale(component, index, part):
        if component in ("orders", "payments"):
            part, earlier[component, index] = earlier.get((component, index), part), part
        return component, index, part

    CheckpointTables.add_parts = lambda self, n, parts: add_parts(
        self, n, [stale(*each) for each in parts]
    )
"""


@pytest.fixture
def run(tmp_path, storm_lib):
    require_namespaces()

    def run(seed, faults, **options):
        result = run_seed(tmp_path / "run", seed, faults, python_path=[tmp_path], **options)
        print((tmp_path / "run/story.txt").read_text(), summary([result]))
        return result

    return run


@pytest.mark.timeout(600)
def test_one_fault_of_each_kind_loses_nothing(run):
    result = run(seed=1, faults=KINDS, kafka=False)
    assert violations(result) == {}
    assert len(set(result["faults"])) == KINDS and result["counts"]["fails"]


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_a_hundred_faults_lose_nothing(run):
    assert violations(run(seed=0, faults=100)) == {}


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("instead", "findings"),
    [
        pytest.param(
            "self.verdicts.append(self._open.pop(root))",
            {"acked unprocessed", "lost"},
            id="acks-it",
        ),
        pytest.param("self._open.pop(root)", {"lost", "not recovered"}, id="forgets-it"),
    ],
)
def test_the_suite_catches_a_ledger_that_mistreats_a_failed_tree(run, tmp_path, instead, findings):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(instead))
    assert findings <= violations(run(seed=1, faults=KINDS, kafka=False)).keys()


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_suite_catches_a_commit_with_stale_positions(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STALE_POSITIONS)
    found = violations(run(seed=1, faults=KINDS))
    assert {sink for sink, *_ in found["rows doubled"]} == {"SQL", "files", "Kafka"}


@pytest.mark.parametrize(
    ("notes", "findings"),
    [
        ("emit 0 a,got 0 a 0,got 0 a 1,ack 0 a", set()),
        ("emit 0 a,got 0 a 0,got 0 a 1", {"lost"}),
        ("emit 0 a,got 0 a 0,ack 0 a", {"lost", "acked unprocessed"}),
        ("emit 0 a,got 0 a 0,fail 0 a,emit 0 b,got 0 b 1,ack 0 b", {"acked unprocessed"}),
        ("emit 0 a,got 0 a 0,got 0 a 1,ack 0 a,got 7 z 0", {"invented"}),
        ("emit 0 a,got 0 a 0,got 0 a 1,got 0 a 1,ack 0 a", {"delivered twice"}),
        ("emit 0 a,got 0 a 0,got 0 a 1,ack 0 a,fail 0 none", {"stray verdicts"}),
    ],
)
def test_the_audit_finds_each_kind_of_violation(notes, findings):
    audit = Audit()
    for line in notes.split(","):
        audit.add(*line.split())
    assert {name for name, cases in audit.findings(offered=1).items() if cases} == findings


FIRST, SECOND = ("count orders", "k", 0, 1), ("count payments", "k", 0, 2)
SUM = "sum", "k", 10, 7


@pytest.mark.parametrize(
    ("rows", "findings"),
    [
        ([SUM, SECOND, FIRST], set()),
        ([FIRST, SECOND], {"rows lost"}),
        ([FIRST, SECOND, SUM, SUM], {"rows doubled"}),
        ([FIRST, SECOND, (*FIRST[:3], 3), SUM], {"rows doubled"}),
        ([FIRST, SECOND, (*SUM[:3], 8)], {"rows lost", "rows wrong"}),
        ([FIRST, (*SECOND[:3], 1), SUM], {"keys miscounted"}),
        ([FIRST, (*SECOND[:3], 3), SUM], {"keys miscounted"}),
    ],
)
def test_the_exact_audit_finds_each_kind_of_violation(rows, findings):
    expected = {(*FIRST[:3], None), (*SECOND[:3], None), SUM}
    found = exact.findings(expected, {"right": [FIRST, SECOND, SUM], "other": rows})
    assert {name for name, cases in found.items() if cases} == findings
    assert {sink for cases in found.values() for sink, *_ in cases} <= {"other"}
