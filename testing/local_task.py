"""A Python task with both ends of its pipe in this process."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from squall.checkpoints.messages import Split, SplitState
from squall.checkpoints.spouts import SpoutParticipant
from squall.checkpoints.tags import UNKNOWN_SPLIT, tag
from squall.cluster.host.state_location import StateLocation
from squall.cluster.net.frames import Frames, frame
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import BoltRequest, Request, Results
from squall.multilang.batched.session import setup_for
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.shell.framing import END
from squall.multilang.task import Task
from squall.runtime.context import RestartTask
from squall.runtime.operator import Source
from squall.runtime.python.batched import batched_task
from squall.runtime.python.batched.spout import SpoutTask
from squall.stream.python_values import RefusedValueError
from squall.stream.topology import Topology


@dataclass
class Verdicts:
    """A spout's ids, or a bolt's inputs, in the order in which they were acked and failed."""

    acked: list[Any] = field(default_factory=list)
    failed: list[Any] = field(default_factory=list)


class _InputLog:
    """What one process of a bolt does with its inputs. With checkpoints, no spout hears of that."""

    def __init__(self, verdicts: Verdicts) -> None:
        self._verdicts = verdicts
        self._inputs: list[tuple[bytes, bool]] = []  # by id: its line, and whether it came before

    def on_request(self, request: BoltRequest) -> None:
        for batch in request.batches:
            lines = batch.packed.splitlines() or batch.payloads
            is_stored = all(roots == (tag(UNKNOWN_SPLIT, 0),) for roots in batch.roots)
            self._inputs += [(line, batch.is_retry or is_stored) for line in lines]

    def on_results(self, results: Results) -> None:
        for start, stop in results.passed:
            self._verdicts.acked += [line for line, _ in self._inputs[start:stop]]
        for start, stop in (span for call in results.failed for span in call.inputs):
            for line, is_repeat in self._inputs[start:stop]:
                if not (is_repeat and line in self._verdicts.failed):
                    self._verdicts.failed.append(line)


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
        input_verdicts: Verdicts,
        state_location: StateLocation,
        raises_errors: bool,
    ) -> None:
        self.stopped: RestartTask | None = None
        self.refusals: list[RefusedValueError] = []  # that it has reported, and carried on
        self._clock = clock
        self._is_dry = True  # a spout has caught up, unless its last `next_tuple` emitted
        self._inputs = _InputLog(input_verdicts) if task.checkpoints else None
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
        if self._inputs:
            self._inputs.on_results(results)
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

    def ask(self, wanted: int) -> bool:
        """Poll a spout, unless its worker would hold it back. True if it had something."""
        child, own = self.child, self._session.task.checkpoints
        assert isinstance(child, SpoutTask)
        if wanted and isinstance(own, SpoutParticipant) and not own.may_poll:
            return False

        def poll() -> None:
            self._is_dry = child.ask(wanted) or not wanted

        return self.do(poll) and not self._is_dry

    def end_input(self) -> None:
        """From now on a spout says that it has finished, whatever it has left."""
        if isinstance(operator := self.child.operator, Source):
            self._is_dry = True
            vars(operator)["splits"] = partial(_as_finished, operator.splits)

    def _report_poll(self) -> None:
        """A worker learns from its own polls whether a spout has caught up. Here it makes none."""
        own, operator = self._session.task.checkpoints, self.child.operator
        if isinstance(own, SpoutParticipant) and isinstance(operator, Source) and own.may_poll:
            own.on_poll(not self._is_dry, self._is_dry, operator.is_behind, self._clock())

    @property
    def wake_at(self) -> float:
        return min(self._session.wake_at, self.child.timers.due_at)

    def turn(self) -> bool:
        """Pass messages both ways. Returns True if there were any, or if a timer is due."""
        self._session.pump(self._clock(), writable=True)
        self._report_poll()
        requests = self._read()
        for request in requests or [None]:
            if self._inputs and isinstance(request, BoltRequest):
                self._inputs.on_request(request)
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


def _as_finished(splits: Callable[[], Sequence[Split] | None]) -> list[Split] | None:
    listed = splits()
    return None if listed is None else [replace(e, state=SplitState.FINISHED) for e in listed]


def _noting(hook: Callable[[Any], Any], ids: list[Any]) -> Callable[[Any], Any]:
    def note(tup_id: Any) -> Any:
        ids.append(tup_id)
        return hook(tup_id)

    return note
