"""Time Nimbus's scheduling on simulated supervisors with 4 slots, at 10 executors a slot.

Each topology is a chain of five components. With resources, those ask for differing amounts, which
come to about four fifths of the cluster's CPU. Hosts are of three sizes, and one component of each
tenth topology needs a GPU, which each fifth host has. Some topologies wait, because the small
hosts run out of CPU and the large ones out of slots. In the last rows the topologies ask for a
quarter more CPU than there is.
"""

import dataclasses
import json
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Set
from statistics import median

from msgspec.structs import replace

from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.settings.resources import CPU, MEMORY, ON_HEAP, with_request
from squall.cluster.store.records import RELEASE, Deployment, Drain, Program, Slot, Status
from squall.nimbus.reconcile import Observed, Save, reconcile
from squall.nimbus.scheduling.scheduler import Host
from squall.nimbus.stats.topology import TopologyStats
from squall.stream.layout import lay_out
from squall.stream.topology import Component, Input, Topology

SLOTS = 4
EXECUTORS_A_SLOT = 10
COMPONENTS = 5
ROUNDS = 5
GPU = "gpu.count"
CPU_EACH = {"slots": 0, "resources": 32, "overfull": 50}  # the mean, against 40 for each there is


def request(number: int, index: int, cpu: float) -> dict[str, float]:
    if not cpu:
        return {}
    amounts = {CPU: cpu * (1 + (number + index) % COMPONENTS) / 3, ON_HEAP: 128.0 * (1 + index)}
    return amounts | {GPU: 0.05} if number % 10 == 0 and index == 2 else amounts


def deployment(number: int, workers: int, cpu: float) -> Deployment:
    names = [f"component{index}" for index in range(COMPONENTS)]
    components = [
        Component(
            name,
            "bolt" if index else "spout",
            ("run",),
            inputs=(Input(names[index - 1]),) if index else (),
            json_conf=json.dumps(with_request({}, request(number, index, cpu))),
        )
        for index, name in enumerate(names)
    ]
    counts = dict.fromkeys(names, workers * EXECUTORS_A_SLOT // COMPONENTS)
    program = Program(
        code="",
        topology=Topology(tuple(components)),
        json_conf="{}",
        executors=lay_out(counts, counts),
        workers_wanted=workers,
    )
    name = f"t{number}"
    facts = {"owner": "", "submitted_at": number, "status": Status.ACTIVE, "release": RELEASE}
    return Deployment(id=name, name=name, program=program, **facts)


def host(number: int) -> Host:
    cores = 8 * (1 + number % 3)
    return Host({CPU: 100.0 * cores, MEMORY: 4096.0 * cores, GPU: 4.0 * (number % 5 == 1)})


def schedule(
    deployments: list[Deployment],
    hosts: dict[str, Host],
    lost: Set[str] = frozenset(),
    drained: Set[str] = frozenset(),
) -> tuple[float, list[Deployment]]:
    """Return the median time of `reconcile` in seconds, and the deployments after it."""
    slots = {Slot(name, name, port) for name in hosts.keys() - lost for port in range(SLOTS)}
    stats, times = defaultdict(TopologyStats), []
    seen = Observed(
        slots, lambda slot: slot.supervisor in lost, stats, {}, ClusterSettings(), 0, hosts=hosts
    )
    seen = dataclasses.replace(seen, drains={name: Drain(name) for name in drained})
    for _ in range(ROUNDS):
        # What a program asks for is worked out once, and the first pass pays for that.
        own = [e if e.slots else replace(e, program=replace(e.program)) for e in deployments]
        began = time.perf_counter()
        actions = reconcile(own, seen)
        times.append(time.perf_counter() - began)
    changed = {each.deployment.id: each.deployment for each in actions if isinstance(each, Save)}
    assert lost.isdisjoint(slot.supervisor for each in changed.values() for slot in each.slots)
    after = [changed.get(each.id, each) for each in own]
    check(after, hosts)
    return median(times), after


def check(deployments: list[Deployment], hosts: dict[str, Host]) -> None:
    used = defaultdict(Counter)
    slots = [slot for each in deployments for slot in each.slots]
    assert len(slots) == len(set(slots))
    for each in deployments:
        placed = [(w.slot, e) for w in each.assignment.workers for e in w.executors]
        assert not placed or sorted(e for _, e in placed) == list(each.program.executors)
        for slot, executor in placed:
            used[slot.supervisor].update(each.program.requests.get(executor.component, {}))
    for name, amounts in used.items():
        amounts[MEMORY] = amounts.pop(ON_HEAP, 0)
        assert all(each <= hosts[name].capacity[key] + 1e-3 for key, each in amounts.items())


def main(sizes: list[int]) -> None:
    print(
        "by         supervisors  topologies  running  executors"
        "  all at once, s  a tenth lost, s  a tenth drained, s  no change, s"
    )
    for kind, cpu in CPU_EACH.items():
        for workers in 4, 400:
            for supervisors in sizes:
                hosts = {f"s{n}": host(n) for n in range(supervisors)}
                count = max(1, supervisors * SLOTS // workers)
                waiting = [deployment(number, workers, cpu) for number in range(count)]
                first, after = schedule(waiting, hosts)
                tenth = {name for name in hosts if name.endswith("0")}
                repair, _ = schedule(after, hosts, lost=tenth)
                drain, _ = schedule(after, hosts, drained=tenth)
                idle, _ = schedule(after, hosts)
                print(
                    f"{kind:9}  {supervisors:11,}  {count:10,}"
                    f"  {sum(bool(each.slots) for each in after):7,}"
                    f"  {count * workers * EXECUTORS_A_SLOT:9,}"
                    f"  {first:14.3f}  {repair:15.3f}  {drain:18.3f}  {idle:12.3f}"
                )


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [100, 1000])
