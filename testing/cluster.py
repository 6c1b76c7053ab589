"""`LocalCluster`: what a test can do to a whole topology, and ask of it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, Self

from squall.checkpoints.records import DeadLetter
from squall.cluster.protocol.messages import DrpcNews, DrpcRequests
from squall.drpc.errors import DRPCError, ErrorType
from squall.runtime.python.batched.spout import SpoutTask
from squall.sdk.spout import SpoutOperator
from squall.sdk.topology import Topology
from squall.stream import python_values
from squall.stream.errors import SquallError
from squall.stream.topology import DEFAULT_STREAM
from squall.testing.local_checkpoints import LocalCheckpoints
from squall.testing.local_task import LocalTask
from squall.testing.local_worker import LocalWorker

_LONGEST_END_SECS = 600  # longer than a failed input is retried


class LocalCluster(LocalWorker):
    """Runs a topology. Nothing happens but in its methods, which return when all is at rest."""

    def __init__(
        self,
        topology: type[Topology],
        conf: Mapping[str, Any] | None = None,
        *,
        replace: Mapping[str, type] | None = None,
        raise_errors: bool = True,
    ) -> None:
        """`replace` gives a class to run in place of a component, such as a shell one.

        If `raise_errors`, an exception that would restart a task is raised in the test. So is
        the refusal of a value that a tuple or state cannot hold.
        """
        super().__init__(topology, conf, replace, raise_errors)
        self._ids = count()

    def restart(self, component: str) -> None:
        """End its tasks as a crash would, and start them again."""
        self._check(component)
        for task in [task for task in self._runs if self._components[task] == component]:
            self._restart(task)
        self._settle()

    def _runs_of(self, component: str) -> list[LocalTask]:
        self._check(component)
        return [run for task, run in self._runs.items() if self._components[task] == component]

    def _check(self, component: str) -> None:
        known = [each.id for each in self._topology.components]
        if component not in known:
            raise KeyError(f"There is no component [{component}]. There are: {', '.join(known)}")

    def _spouts(self, spout: str) -> list[tuple[LocalTask, SpoutTask]]:
        found = [(r, r.child) for r in self._runs_of(spout) if isinstance(r.child, SpoutTask)]
        if not found:
            raise KeyError(f"[{spout}] is not a Python spout")
        if self._checkpoints and self._checkpoints.has_input_ended:
            raise SquallError("The input has ended, so no spout can emit")
        return found

    def next_tuple(self, spout: str, times: int = 1) -> None:
        """Call `next_tuple` on each of the spout's tasks, that many times."""
        for _ in range(times):
            for run, _ in self._spouts(spout):
                run.ask(1)
            self._settle()

    def read_all(self, spout: str) -> None:
        """Call `next_tuple` on the spout's tasks until they have nothing more, or must wait."""
        has_input = not (self._checkpoints and self._checkpoints.has_input_ended)
        while has_input:
            has_input = any([run.ask(1) for run, _ in self._spouts(spout)])  # noqa: C419
            self._settle()

    def feed(
        self,
        spout: str,
        *rows: Sequence[Any],
        tup_ids: Sequence[Any] | None = None,
        stream: str | None = None,
    ) -> None:
        """Emit each list of values as if the spout had. Their ids count from 0 unless given."""
        run, child = self._spouts(spout)[0]
        ids = [next(self._ids) for _ in rows] if tup_ids is None else tup_ids
        emits = [
            partial(run.instance.emit, row, tup_id=tup_id, stream=stream)
            for row, tup_id in zip(rows, ids, strict=True)
        ]
        assert isinstance(child.operator, SpoutOperator)
        run.do(partial(child.operator.hooks.call, lambda: [emit() for emit in emits]))
        run.ask(0)
        self._settle()

    def call(self, function: str, args: str) -> str:
        """Make a DRPC request, and return its result. Raises `DRPCError` if there is none."""
        server = self._server
        spouts = [
            each.task.id
            for each in self._stock
            if each.component.role == "spout" and each.component.argv == (function,)
        ]
        if not spouts:
            raise KeyError(f"No spout serves the DRPC function {function}")
        server.news, request = DrpcNews(), str(sum(server.received.values()))
        self._servers.receive(server, DrpcRequests([(spouts[0], request, args)]), self.now)
        self._settle()
        if result := [each for each in server.news.results if each[0] == request]:
            return result[0][1].decode()
        reason = dict(server.news.failures).get(request, "it gave no result")
        raise DRPCError(ErrorType.FAILED_REQUEST, f"The request has failed: {reason}")

    def advance(self, seconds: float) -> None:
        """Move the clock. Ticks, timers and timeouts come in their order."""
        self._advance(seconds)

    def end_input(self) -> None:
        """End the job as `--until-done` does: windows close, timers fire and sinks commit.

        The spouts are asked for nothing more. The clock moves by a second, or for as long as
        failed inputs are retried.
        """
        checkpoints = self._with_checkpoints("end_input")
        checkpoints.end_input()
        for run in self._runs.values():
            run.end_input()
        self._settle()
        for _ in range(_LONGEST_END_SECS):
            if checkpoints.is_finished:
                return
            self._advance(1)
        raise SquallError("The job does not end: does a bolt hold inputs that it never acks?")

    def replay_dead_letters(self, component: str) -> None:
        """Give it the tuples that it has set aside again, as `squall dead-letters` can."""
        self._check(component)
        self._with_checkpoints("replay_dead_letters").replay(component)
        self._settle()

    def _with_checkpoints(self, method: str) -> LocalCheckpoints:
        if self._checkpoints is None:
            raise SquallError(f"`{method}` needs checkpoints. Set topology.checkpoints in `conf`.")
        return self._checkpoints

    def instances(self, component: str) -> list[Any]:
        """The component's objects, one for each task."""
        return [run.instance for run in self._runs_of(component)]

    def emitted(self, component: str, stream: str = DEFAULT_STREAM) -> list[tuple[Any, ...]]:
        """The values of all its emits so far, as a Python bolt receives them."""
        self._check(component)
        return list(self._emits[component].get(stream, []))

    def acked(self, spout: str) -> list[Any]:
        """The ids that the spout's `ack` has had."""
        self._check(spout)
        return list(self._verdicts[spout].acked)

    def failed(self, spout: str) -> list[Any]:
        """The ids that its `fail` has had."""
        self._check(spout)
        return list(self._verdicts[spout].failed)

    def dead_letters(self, component: str) -> list[tuple[Any, ...]]:
        """The values of the tuples that it has set aside."""
        self._check(component)
        letters = self.stored_letters()
        return [tuple(python_values.decode(e.payload)) for e in letters if e.component == component]

    def stored_letters(self) -> list[DeadLetter]:
        """All dead letters, each with its `component`, `payload` and `reason`."""
        return self._checkpoints.dead_letters() if self._checkpoints else []

    def logs(self, component: str) -> list[str]:
        """What it has given to `self.log`."""
        self._check(component)
        return list(self._journals[component].lines)

    def errors(self, component: str) -> list[str]:
        """What it has reported, exceptions included."""
        self._check(component)
        return list(self._journals[component].errors)

    def close(self) -> None:
        """Call the components' `close` hooks, and remove state. A `with` block does this."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
