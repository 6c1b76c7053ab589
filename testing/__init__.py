"""Components and topologies inside a unit test: no processes, and a clock that the test moves."""

from squall.testing.cluster import LocalCluster
from squall.testing.flows import FlowTester, collect
from squall.testing.testers import BoltTester, SpoutTester

__all__ = ["BoltTester", "FlowTester", "LocalCluster", "SpoutTester", "collect"]
