"""Cluster state for tests that need no process."""

from squall.cluster.store.records import RELEASE, Deployment, Program, Slot, Status
from squall.stream.layout import lay_out
from squall.stream.topology import Component, Topology


def slots(hosts, each):
    return [Slot(f"s{host}", f"host{host}", 6700 + n) for host in range(hosts) for n in range(each)]


def program(**changes):
    fields = {
        "code": "00",
        "topology": Topology((Component("spout", "spout", ("run",), parallelism=2),)),
        "json_conf": "{}",
        "executors": lay_out({"spout": 2}, {"spout": 2}),
        "workers_wanted": 2,
    }
    return Program(**fields | changes)


def deployment(**changes):
    fields = {"id": "t-1-0", "name": "t", "owner": "storm", "submitted_at": 0, "release": RELEASE}
    return Deployment(**fields | {"program": program(), "status": Status.ACTIVE} | changes)
