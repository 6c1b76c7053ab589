"""`Bolt`, and the operator that calls its hooks."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from squall.runtime.context import TaskContext
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples, ids_of
from squall.sdk.component import Component, ComponentOperator, TaskIds
from squall.sdk.hooks.callers import InputCaller
from squall.sdk.hooks.inspection import is_asynchronous, overrides, placeholder
from squall.sdk.specs import Config, Inputs, Parallelism, Spec
from squall.stream.timing import SYSTEM, TICK_STREAM


class Bolt(Component):
    """A step that takes tuples, and may emit others. Any hook may be `async def`."""

    auto_anchor = True
    """Anchor each emit to the input that is being processed."""
    auto_ack = True
    """Ack each input when its hook returns."""
    auto_fail = True
    """Fail each input whose hook raises an exception."""
    concurrency = 64
    """The most `async def` calls that one task has in progress."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
    ) -> Spec:
        """Declare this bolt as a component of a `Topology`."""
        return Spec(cls, "bolt", name, inputs, par, config)

    @placeholder
    def process(self, tup: Tuple) -> Any:
        """Handle one input."""
        raise NotImplementedError

    @placeholder
    def process_all(self, tups: Tuples) -> Any:
        """Define this instead of `process` to handle a batch of inputs in one call."""
        raise NotImplementedError

    def process_tick(self, tup: Tuple) -> Any:
        """Called every `topology.tick.tuple.freq.secs`."""

    def set_timer(self, secs: float) -> None:
        """Have `process_timer` called in `secs`, unless it is due sooner. Call it from a hook."""
        if self.__is_asynchronous:
            raise TypeError(
                "A bolt with `async def` hooks has asyncio's timers, and no `set_timer`"
            )
        self.runtime_context.set_timer(secs)

    @cached_property
    def __is_asynchronous(self) -> bool:
        return is_asynchronous(type(self))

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
        """Emit a list of values, anchored to `anchors` or by default to the current input."""
        return self.runtime_context.emit(tup, stream, anchors, direct_task, need_task_ids)

    def emit_all(
        self,
        rows: Iterable[Sequence[Any]],
        stream: str | None = None,
        anchors: Iterable[Any] | None = None,
    ) -> None:
        """Emit many rows with the same anchors. This is quickest if `rows` is a list."""
        self.runtime_context.emit_all(rows, stream, anchors)

    def ack(self, tup: Any) -> None:
        """Ack an input, given as a `Tuple` or as its id."""
        self.runtime_context.ack(ids_of([tup]))

    def fail(self, tup: Any) -> None:
        """Fail this input's trees, so that their spouts can replay them."""
        self.runtime_context.fail(ids_of([tup]))

    def ack_all(self, tups: Sequence[Any]) -> None:
        """Ack each of these inputs."""
        self.runtime_context.ack(ids_of(tups))

    def fail_all(self, tups: Sequence[Any]) -> None:
        """Fail each of these inputs."""
        self.runtime_context.fail(ids_of(tups))

    @staticmethod
    def is_tick(tup: Tuple) -> bool:
        """Whether the tuple is a tick tuple."""
        return tup.component == SYSTEM and tup.stream == TICK_STREAM

    def create_operator(self) -> Processor:
        return BoltOperator(self)


B = TypeVar("B", bound=Bolt)


class BoltOperator(ComponentOperator[B, InputCaller], Processor):
    """Runs a `Bolt` as a `Processor`."""

    def __init__(self, bolt: B) -> None:
        super().__init__(bolt)
        kind = type(bolt)
        self.takes_batches = overrides(kind, "process_all") and not overrides(kind, "process")

    @property
    def acks_untracked(self) -> bool:
        return self.component.auto_ack

    def _create_caller(self) -> InputCaller:
        if not is_asynchronous(type(self.component)):
            return InputCaller(self.component, self.context)
        from squall.sdk.hooks.async_callers import AsyncInputCaller  # asyncio is slow to import

        return AsyncInputCaller(self.component, self.context)

    def open(self, context: TaskContext) -> None:
        if type(self.component).emit is Bolt.emit:  # this saves a call for each tuple
            vars(self.component)["emit"] = context.emit
        super().open(context)

    def process(self, batch: Tuples) -> None:
        if self.takes_batches:
            self.hooks.process_all(self.component.process_all, batch)
        else:
            self.hooks.process_each(self.component.process, batch)

    def on_tick(self, tick: Tuple) -> None:
        self.hooks.call(self.component.process_tick, tick)

    def on_timer(self, key: Hashable) -> None:
        self.hooks.call(self.component.process_timer)
