import asyncio
from types import SimpleNamespace

from squall.cluster.store.records import NimbusAddress
from squall.nimbus.election import Candidate


def test_a_restarted_nimbus_does_not_follow_its_earlier_life():
    """It would pass each call on to its own port, again and again."""
    nimbus = Candidate(SimpleNamespace(address=NimbusAddress("a", 6627, 2, 2)), asyncio.Event())
    nimbus.leader = NimbusAddress("a", 6627, 1, 1)
    assert not nimbus.knows_leader
    nimbus.leader = NimbusAddress("b", 6627, 1, 1)
    assert nimbus.knows_leader
