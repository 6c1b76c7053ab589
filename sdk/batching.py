"""Bolts that hold their inputs, and handle them in groups from time to time."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from squall.runtime.context import TaskContext
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples, tick_tuple
from squall.sdk.bolt import Bolt, BoltOperator
from squall.sdk.hooks.inspection import placeholder

_DEFAULT_TICK_SECS = 1.0
_PERIODIC = object()  # the timer's key


class BatchingBolt(Bolt):
    """A bolt that collects its inputs in groups, and processes the groups on ticks. Ticks come
    every second unless the conf sets a period."""

    ticks_between_batches = 1
    """How many ticks are skipped between two batches."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._batches: defaultdict[Any, list[Tuple]] = defaultdict(list)
        self._tick_counter = 0

    def group_key(self, tup: Tuple) -> Hashable:
        """Return the key of the input's group. By default all inputs are in one group."""
        return None

    @placeholder
    def process_batch(self, key: Any, tups: list[Tuple]) -> Any:
        """Handle one group. Emits are anchored to all its inputs, which are then acked."""
        raise NotImplementedError

    @placeholder
    def process_batches(self) -> None:
        """Handle every group now."""
        batches, self._batches = self._batches, defaultdict(list)
        for key, tups in batches.items():
            self.__operator.hooks.attempt(self.process_batch, (key, tups), tups[:])

    def process(self, tup: Tuple) -> Any:
        self._batches[self.group_key(tup)].append(tup)

    def process_tick(self, tup: Tuple) -> Any:
        self._tick_counter += 1
        if self._batches and self._tick_counter > self.ticks_between_batches:
            self._tick_counter = 0
            self.process_batches()

    def create_operator(self) -> Processor:
        self.__operator = _BatchingOperator(self)
        return self.__operator


class TicklessBatchingBolt(BatchingBolt):
    """A `BatchingBolt` that processes its groups on a timer, and needs no ticks."""

    secs_between_batches: float = 2
    """The timer's period."""

    def process_tick(self, tup: Tuple) -> Any:
        pass


class _BatchingOperator(BoltOperator[BatchingBolt]):
    def open(self, context: TaskContext) -> None:
        super().open(context)
        if isinstance(self.component, TicklessBatchingBolt):
            context.set_periodic_timer(self.component.secs_between_batches, _PERIODIC)
        elif not context.conf.get("topology.tick.tuple.freq.secs"):
            context.set_periodic_timer(_DEFAULT_TICK_SECS, _PERIODIC)

    def process(self, batch: Tuples) -> None:
        """An input is acked with its group, and not when it joins one."""
        self.hooks.process_each(self.component.process, batch, may_ack=False)

    def on_timer(self, key: Hashable) -> None:
        if key is not _PERIODIC:
            super().on_timer(key)
        elif isinstance(self.component, TicklessBatchingBolt):
            self.hooks.call(self.component.process_batches)
        else:
            self.on_tick(tick_tuple(_DEFAULT_TICK_SECS))
