"""A Python task with both ends of its pipe in this process."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from squall.cluster.host.state_location import StateLocation
from squall.cluster.net.frames import Frames, frame
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import Request, Results
from squall.multilang.batched.session import setup_for
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.shell.framing import END
from squall.multilang.task import Task
from squall.runtime.context import RestartTask
from squall.runtime.operator import Source
from squall.runtime.python.batched import batched_task
from squall.stream.python_values import RefusedValueError
from squall.stream.topology import Topology


@dataclass
class Verdicts:
    """A spout's ids, in the order in which it has heard of them."""

    acked: list[Any] = field(default_factory=list)
    failed: list[Any] = field(default_factory=list)


class LocalTask:
    """Stands for one process of a task. After a `RestartTask`, `stopped` is set and it is over."""

    def __init__(
        self,
        task: Task,
        topology: Topology,
        handshake: bytes,
        resolve: Callable[[str], Any],
        clock: Callable[[], float],
        verdicts: Verdicts,
        state_location: StateLocation,
        raises_errors: bool,
    ) -> None:
        self.stopped: RestartTask | None = None
        self.refusals: list[RefusedValueError] = []  # that it has reported, and carried on
        self._clock = clock
        self._written: deque[bytes] = deque()  # by the child, on any of its threads
        self._requests: Frames[Any] = Frames(Request)
        self.instance = resolve(topology.component(task.components[task.id]).argv[1])()
        operator, setup = self.instance.create_operator(), setup_for(task, topology)
        is_spout = isinstance(operator, Source)
        self._session = (BatchedSpoutSession if is_spout else BatchedBoltSession)(
            task, setup, clock()
        )
        _, routing = self._read()
        self.child = batched_task(operator, setup, self._write)
        self.child.clock = self.child.wall_clock = clock
        self.child.state_location = state_location
        self.child.retries_inputs &= not raises_errors
        self.child.set_routing(routing)
        self.instance.raise_exception = partial(self._report, self.instance.raise_exception)
        if is_spout:
            self.instance.ack = _noting(self.instance.ack, verdicts.acked)
            self.instance.fail = _noting(self.instance.fail, verdicts.failed)
        opening = json.loads(handshake.removesuffix(END))
        if self.do(partial(self.child.start, opening, resolve, self._stop)):
            self.child.announce()

    def _report(
        self, report: Callable[..., None], exception: BaseException, *args: Any, **kwargs: Any
    ) -> None:
        if isinstance(exception, RefusedValueError):
            self.refusals.append(exception)
        report(exception, *args, **kwargs)

    def _write(self, results: Results) -> None:
        self._written.append(frame(results))

    def _read(self) -> list[Any]:
        data = b"".join(self._session.outgoing)
        self._session.outgoing.clear()
        return self._requests.feed(data)

    def _stop(self, cause: RestartTask) -> None:
        self.stopped = self.stopped or cause

    def do(self, action: Callable[[], object]) -> bool:
        """Run it, and wait for the asynchronous calls that it begins. False if the task is over."""
        if not self.stopped:
            try:
                action()
                self.child.operator.wait_until_idle()
            except RestartTask as cause:
                self._stop(cause)
            self.child.flush()
        return not self.stopped

    @property
    def wake_at(self) -> float:
        return min(self._session.wake_at, self.child.timers.due_at)

    def turn(self) -> bool:
        """Pass messages both ways. Returns True if there were any, or if a timer is due."""
        self._session.pump(self._clock(), writable=True)
        requests = self._read()
        for request in requests or [None]:
            self.do(partial(self.child.step, request))
        return (
            self._receive() or bool(requests) or self.child.timers.has_one_shot_due(self._clock())
        )

    def _receive(self) -> bool:
        any_written = bool(self._written)
        while self._written:
            self._session.receive(self._written.popleft(), self._clock())
        return any_written

    def pulse(self) -> None:
        self._session.pulse(self._clock())

    def close(self) -> None:
        self.child.leave(is_blameless=self.stopped is not None)
        self._receive()
        self._session.close()
        if own := self._session.task.checkpoints:
            own.on_child_exit("was restarted", self._clock(), self._session.left_blameless)
        self.child.call_closers()


def _noting(hook: Callable[[Any], Any], ids: list[Any]) -> Callable[[Any], Any]:
    def note(tup_id: Any) -> Any:
        ids.append(tup_id)
        return hook(tup_id)

    return note
