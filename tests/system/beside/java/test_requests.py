"""tests/java/hosted/Requests.java and Timeouts.java: DRPC, Trident and `resetTimeout`."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from streamparse.thrift import storm_thrift as thrift

from functions import execute
from hosted.systems import START_SECS, started
from waiting import until

# Before Storm 2.4, the ZooKeeper client that Trident uses does not work on Java 14 or later.
_SYSTEMS = "storm", "squall", "squall-2.1.1-java11"
pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("system", _SYSTEMS, indirect=True)]

SENTENCES = "a b c", "b c d", "a a b", "c bad d", "d d e", "e a", "last"


@pytest.fixture(scope="module")
def requests(system, code):
    with system.running(code("Requests", java=11), "Requests", *SENTENCES) as topology:
        until(lambda: topology.notes("trident", "got"), START_SECS)
        yield topology


def test_trident_counts_each_word_once_though_a_batch_is_replayed(system, requests):
    def counts():
        return dict(json.loads(execute(system, f"{requests.name}-count", " ".join(expected))))

    expected = {"absent": None, **Counter(" ".join(SENTENCES).split())}
    until(lambda: counts()["last"], 120)
    assert counts() == expected
    assert requests.notes("trident", "got").count("bad") == 2


def test_coordinated_bolts_finish_each_of_many_requests_at_once(system, requests):
    ends = [0, 1, 2, *range(100, 2000, 100)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda end: execute(system, f"{requests.name}-sum", str(end)), ends)
        assert list(answers) == [str(end * (end + 1) // 2) for end in ends]


def test_a_request_whose_tuple_fails_is_an_error_for_its_caller(system, requests):
    with pytest.raises(thrift.DRPCExecutionException) as caught:
        execute(system, f"{requests.name}-sum", "fail")
    assert caught.value.msg.startswith("Request failed")


def test_a_tuple_outlasts_the_message_timeout_only_if_its_bolt_resets_that(system, code):
    conf = {"topology.message.timeout.secs": 6}
    with system.running(code("Timeouts", java=11), "Timeouts", conf=conf) as topology:
        assert started(topology, "spout").acked(1) == ["kept"]
        assert topology.failed() == ["dropped"]
