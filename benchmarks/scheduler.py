"""Time Nimbus's scheduling on simulated supervisors with 4 slots, at 10 executors a slot."""

import time
from collections import defaultdict
from statistics import median

from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import Deployment, Program, Slot, Status
from squall.nimbus.reconcile import Observed, reconcile
from squall.nimbus.stats.topology import TopologyStats
from squall.stream.layout import lay_out
from squall.stream.topology import Topology

SLOTS = 4
EXECUTORS_A_SLOT = 10
ROUNDS = 5


def deployment(number: int, workers: int) -> Deployment:
    counts = {f"component{index}": workers * EXECUTORS_A_SLOT // 5 for index in range(5)}
    program = Program(
        code="",
        topology=Topology(()),
        json_conf="{}",
        executors=lay_out(counts, counts),
        workers_wanted=workers,
    )
    name = f"t{number}"
    return Deployment(
        id=name, name=name, owner="", submitted_at=number, program=program, status=Status.ACTIVE
    )


def schedule(
    deployments: list[Deployment], slots: set[Slot], lost: set[Slot]
) -> tuple[float, list[Deployment]]:
    """Return the median time of `reconcile` in seconds, and the deployments that it changed."""
    seen = Observed(
        slots - lost, lost.__contains__, defaultdict(TopologyStats), {}, ClusterSettings(), 0
    )
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        actions = reconcile(deployments, seen)
        times.append(time.perf_counter() - began)
    changed = [action.deployment for action in actions]
    for each in changed:
        assigned = [executor for worker in each.assignment.workers for executor in worker.executors]
        assert sorted(assigned) == list(each.program.executors) and lost.isdisjoint(each.slots)
    return median(times), changed


def main() -> None:
    print("supervisors  topologies  executors  all at once, s  a tenth lost, s  no change, s")
    for workers in 4, 400:
        for supervisors in 100, 1000:
            slots = {
                Slot(f"s{n}", f"h{n}", port) for n in range(supervisors) for port in range(SLOTS)
            }
            waiting = [deployment(number, workers) for number in range(len(slots) // workers)]
            first, running = schedule(waiting, slots, set())
            assert {slot for each in running for slot in each.slots} == slots
            repair, _ = schedule(running, slots, {s for s in slots if s.supervisor.endswith("0")})
            idle, _ = schedule(running, slots, set())
            print(
                f"{supervisors:11,}  {len(waiting):10,}  {len(slots) * EXECUTORS_A_SLOT:9,}"
                f"  {first:14.3f}  {repair:15.3f}  {idle:12.3f}"
            )


if __name__ == "__main__":
    main()
