"""A Python task with both ends of its pipe in this process."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from squall.cluster.host.state_location import Place
from squall.cluster.net.frames import Frames, frame
from squall.multilang.batched.bolt import BatchedBolt
from squall.multilang.batched.messages import Order, Results
from squall.multilang.batched.session import welcome_for
from squall.multilang.batched.spout import BatchedSpout
from squall.multilang.shell.framing import END
from squall.multilang.task import Task
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.batched.spout import SpoutTask
from squall.sdk.driver import Stop, driver_for
from squall.sdk.spout import Spout
from squall.stream.topology import Topology


@dataclass
class Verdicts:
    """A spout's ids, in the order in which it has heard of them."""

    acked: list[Any] = field(default_factory=list)
    failed: list[Any] = field(default_factory=list)


class LocalTask:
    """One run. After a `Stop`, `stopped` is set, and the run is over."""

    def __init__(
        self,
        task: Task,
        topology: Topology,
        handshake: bytes,
        resolve: Callable[[str], Any],
        clock: Callable[[], float],
        verdicts: Verdicts,
        place: Place,
    ) -> None:
        self.stopped: Stop | None = None
        self._clock = clock
        self._written: deque[bytes] = deque()  # by the child, on any of its threads
        self._orders: Frames[Any] = Frames(Order)
        self.instance = resolve(topology.component(task.components[task.id]).argv[1])()
        is_spout = isinstance(self.instance, Spout)
        welcome = welcome_for(task, topology)
        self._dialogue = (BatchedSpout if is_spout else BatchedBolt)(task, welcome, clock())
        _, surroundings = self._read()
        self.child = (SpoutTask if is_spout else BoltTask)(welcome, self._write, clock)
        self.child.clock = self.child.wall_clock = clock
        self.child.place = place
        self.child.adapt(surroundings)
        self.child.driver = driver_for(self.instance, self.child, self._stop)
        if is_spout:
            self.instance.ack = _noting(self.instance.ack, verdicts.acked)
            self.instance.fail = _noting(self.instance.fail, verdicts.failed)
        opening = json.loads(handshake.removesuffix(END))
        start = self.child.driver.start
        if self.do(lambda: start(opening["conf"], opening["context"], resolve, clock)):
            self.child.flush(answered=1)

    def _write(self, results: Results) -> None:
        self._written.append(frame(results))

    def _read(self) -> list[Any]:
        data = b"".join(self._dialogue.outgoing)
        self._dialogue.outgoing.clear()
        return self._orders.feed(data)

    def _stop(self, cause: Stop) -> None:
        self.stopped = self.stopped or cause

    def do(self, action: Callable[[], object]) -> bool:
        """In the child, with whatever asynchronous calls it leads to. False if the run is over."""
        if not self.stopped:
            try:
                action()
                self.child.driver.settle()
            except Stop as cause:
                self._stop(cause)
            self.child.flush()
        return not self.stopped

    @property
    def wake_at(self) -> float:
        return min(self._dialogue.wake_at, self.child.driver.due_at)

    def turn(self) -> bool:
        """True if anything has passed either way."""
        self._dialogue.pump(self._clock(), writable=True)
        orders = self._read()
        for order in orders or [None]:
            self.do(partial(self.child.step, order))
        return self._receive() or bool(orders) or self.child.driver.has_call_due(self._clock())

    def _receive(self) -> bool:
        any_written = bool(self._written)
        while self._written:
            self._dialogue.receive(self._written.popleft(), self._clock())
        return any_written

    def pulse(self) -> None:
        self._dialogue.pulse(self._clock())

    def close(self) -> None:
        self.child.driver.close()
        self.child.leave()
        self._receive()
        self._dialogue.close()
        for close in self.child.closers:
            close()


def _noting(hook: Callable[[Any], Any], ids: list[Any]) -> Callable[[Any], Any]:
    def note(tup_id: Any) -> Any:
        ids.append(tup_id)
        return hook(tup_id)

    return note
