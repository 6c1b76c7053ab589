"""Bolts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from squall.runtime.context import Anchors
from squall.runtime.tuples import Tuple, Tuples, ids_of
from squall.sdk.component import Component, TaskIds
from squall.sdk.specs import Config, Inputs, Parallelism, Spec
from squall.stream.timing import SYSTEM, TICK_STREAM

# Calls a hook with those inputs as the current ones, then acks them, or fails them if it raises.
Attempt = Callable[[Callable[..., Any], Sequence[Any], Sequence[Tuple]], None]


class Bolt(Component):
    """A step that takes tuples, and may emit others. Any hook may be `async def`."""

    auto_anchor = True
    """Anchor each emit to the input that is being processed."""
    auto_ack = True
    """Ack each input when its hook returns."""
    auto_fail = True
    """Fail it when its hook raises an exception."""
    concurrency = 64
    """The most `async def` calls that one task has in progress."""

    _squall_attempt: Attempt
    _squall_emit_all: Callable[[Iterable[Sequence[Any]], str | None, Anchors], None]
    _squall_set_timer: Callable[[float], None]
    _squall_holds_inputs = False  # beyond `process`, which is then no reason to ack them
    _squall_hooks: tuple[str, ...] = "process", "process_all"  # one of which it must define

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
    ) -> Spec:
        """This bolt, as a part of a `Topology`."""
        return Spec(cls, "bolt", name, inputs, par, config, hooks=cls._squall_hooks)

    def process(self, tup: Tuple) -> Any:
        """Handle one input."""
        raise NotImplementedError

    def process_all(self, tups: Tuples) -> Any:
        """Define this and no `process`, to handle at once whatever has arrived together."""
        raise NotImplementedError

    process.is_placeholder = process_all.is_placeholder = True  # type: ignore[attr-defined]

    def process_tick(self, tup: Tuple) -> Any:
        """Called every `topology.tick.tuple.freq.secs`."""

    def set_timer(self, secs: float) -> None:
        """From a hook: call `process_timer` once in `secs`, unless it is already due sooner."""
        self._squall_set_timer(secs)

    def process_timer(self) -> Any:
        """Called between inputs, when the time given to `set_timer` has come."""

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Iterable[Any] | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> TaskIds:
        """Send a list of values. If it fails, so do its `anchors`, by default the input."""
        return self._squall_emit(tup, stream, anchors, direct_task, need_task_ids)

    def emit_all(
        self,
        rows: Iterable[Sequence[Any]],
        stream: str | None = None,
        anchors: Iterable[Any] | None = None,
    ) -> None:
        """Send many lists of values, all with the same anchors. A list of them is quickest."""
        self._squall_emit_all(rows, stream, anchors)

    def ack(self, tup: Any) -> None:
        """This input, given as a `Tuple` or its id, is done."""
        self._squall_port.ack(ids_of([tup]))

    def fail(self, tup: Any) -> None:
        """Fail this input's trees, so that their spouts can replay them."""
        self._squall_port.fail(ids_of([tup]))

    def ack_all(self, tups: Sequence[Any]) -> None:
        """Ack each of these."""
        self._squall_port.ack(ids_of(tups))

    def fail_all(self, tups: Sequence[Any]) -> None:
        """Fail each of these."""
        self._squall_port.fail(ids_of(tups))

    @staticmethod
    def is_tick(tup: Tuple) -> bool:
        """Whether it is one that `process_tick` gets."""
        return tup.component == SYSTEM and tup.stream == TICK_STREAM

    def _squall_own_timer(self, has_ticks: bool) -> tuple[float, Callable[[Tuple], Any]] | None:
        """A period, and the hook that then gets a tick."""
        return None
