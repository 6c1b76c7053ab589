"""Which calls wait for their function, and which are told at once that nothing serves it."""

import pytest

from squall.cluster.settings.keys import ClusterSettings
from squall.drpc.broker import Broker, Subscriber

TIMEOUT = 600
UNSERVED = "Request failed: no topology serves the function [f]"


def outcome(broker, now=1000.0):
    """The error of a call that nothing takes, and the seconds until it comes."""
    answers, time = [], now
    broker.submit("f", "", answers.append, now)
    while (wake_at := broker.expire(time)) and not answers:
        time = wake_at
    return str(answers[0]), time - now


@pytest.fixture
def broker():
    broker = Broker(ClusterSettings(drpc_timeout=TIMEOUT))
    broker.declare(frozenset({"other"}))
    return broker


def visit(broker, now):
    subscriber = Subscriber("f", pytest.fail)
    broker.subscribe(subscriber, 0.0)
    broker.leave([subscriber], now)


def test_a_call_to_an_unknown_function_is_answered_within_two_seconds(broker):
    error, seconds = outcome(broker)
    assert error == UNSERVED and 0 < seconds <= 2


def test_a_call_waits_for_a_topology_that_is_not_running_until_that_is_removed(broker):
    visit(broker, 0.0)  # before the news from Nimbus, as after a restart of the server
    broker.declare(frozenset({"f"}))
    assert outcome(broker)[1] == TIMEOUT
    visit(broker, 2000.0)
    broker.declare(frozenset())
    assert outcome(broker, 2001.0)[0] == UNSERVED


def test_a_call_waits_while_the_server_has_not_heard_from_nimbus():
    assert outcome(Broker(ClusterSettings(drpc_timeout=TIMEOUT)))[1] == TIMEOUT


@pytest.mark.parametrize("serve", [visit, lambda broker, now: broker.fetch("f", now)])
def test_a_call_waits_for_an_outsider_that_has_lately_served_it(broker, serve):
    serve(broker, 900.0)
    error, seconds = outcome(broker)
    assert error == UNSERVED and seconds == pytest.approx(TIMEOUT - 100, abs=1)
