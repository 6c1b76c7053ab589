"""The fault suite, and proof that it can fail. `make faults` is the long run."""

import pytest

from faults.audit import Audit
from faults.suite import run_seed, summary, violations
from tools import require_namespaces

KINDS = 19
# Python runs this file as it starts, so it reaches the workers without any switch in Squall.
SABOTAGE = """
import sys

if "squall.worker" in sys.orig_argv:
    from squall.stream.ledger import Ledger

    Ledger.fail = lambda self, root, failure: root in self._unsaid and {}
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
    result = run(seed=1, faults=KINDS)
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
            "self.verdicts.append(self._unsaid.pop(root))",
            {"acked unprocessed", "lost"},
            id="acks-it",
        ),
        pytest.param("self._unsaid.pop(root)", {"lost", "not recovered"}, id="forgets-it"),
    ],
)
def test_the_suite_catches_a_ledger_that_mistreats_a_failed_tree(run, tmp_path, instead, findings):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(instead))
    assert findings <= violations(run(seed=1, faults=KINDS)).keys()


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
