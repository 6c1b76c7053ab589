"""Cuts the autoscaler's increases to the resources that the cluster has free."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from squall.cluster.store.records import Decision, Program
from squall.nimbus import programs
from squall.nimbus.autoscaling.sizing import Cause, Why
from squall.stream.errors import SquallError

Shortage = Callable[[Program], str | None]  # what the topology would lack to run that program


class Room:
    """The room for one topology's new tasks, at one moment."""

    def __init__(self, program: Program, shortage: Shortage) -> None:
        self._program, self._shortage = program, shortage

    def obstacle(self, counts: Mapping[str, int]) -> Why | None:
        """Why those task counts do not fit. None if they do."""
        if self._program.requests.keys().isdisjoint(counts):
            return None
        try:
            problem = self._shortage(programs.rebalanced(self._program, None, {}, counts, {}))
        except SquallError:  # this is recorded when the change is tried
            return None
        return Why(Cause.FULL_HOST, f"One more task does not fit: {problem}.") if problem else None

    def fitted(self, decisions: Iterable[Decision]) -> dict[str, Decision]:
        """By bolt. An increase gets what fits after the decreases and the earlier increases."""
        found = {each.component: each for each in decisions}
        counts = {name: each.after for name, each in found.items() if each.after < each.before}
        for name, each in found.items():
            if each.after > each.before:
                found[name] = self._cut(each, counts)
                counts[name] = found[name].after
        return found

    def _cut(self, wanted: Decision, others: Mapping[str, int]) -> Decision:
        def obstacle(tasks: int) -> Why | None:
            return self.obstacle({**others, wanted.component: tasks})

        more = range(wanted.before + 1, wanted.after + 1)
        tasks = wanted.before + bisect_left(more, True, key=lambda each: bool(obstacle(each)))
        if tasks == wanted.after or not (why := obstacle(tasks + 1)):
            return wanted
        cause = wanted.cause if tasks > wanted.before else why.cause
        return replace(wanted, after=tasks, cause=cause, reason=f"{wanted.reason} {why.text}")
