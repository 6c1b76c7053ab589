"""Bolts that hold their inputs, and handle them in groups from time to time."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from squall.runtime.tuples import Tuple
from squall.sdk.bolt import Bolt

_DEFAULT_TICK_SECS = 1.0


class BatchingBolt(Bolt):
    """Handles its groups on ticks, which come every second unless the conf sets a period."""

    ticks_between_batches = 1
    """Ticks that pass without a batch, after each that has one."""

    _squall_holds_inputs = True
    _squall_hooks = "process_batch", "process_batches"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._batches: defaultdict[Any, list[Tuple]] = defaultdict(list)
        self._tick_counter = 0

    def group_key(self, tup: Tuple) -> Hashable:
        """The group that an input joins. By default there is one."""
        return None

    def process_batch(self, key: Any, tups: list[Tuple]) -> Any:
        """Handle one group. Emits are anchored to all of it, and it is acked afterwards."""
        raise NotImplementedError

    def process_batches(self) -> None:
        """Handle every group now."""
        batches, self._batches = self._batches, defaultdict(list)
        for key, tups in batches.items():
            self._squall_attempt(self.process_batch, (key, tups), tups[:])

    process_batch.is_placeholder = True  # type: ignore[attr-defined]
    process_batches.is_placeholder = True  # type: ignore[attr-defined]

    def process(self, tup: Tuple) -> Any:
        self._batches[self.group_key(tup)].append(tup)

    def process_tick(self, tup: Tuple) -> Any:
        self._tick_counter += 1
        if self._batches and self._tick_counter > self.ticks_between_batches:
            self._tick_counter = 0
            self.process_batches()

    def _squall_own_timer(self, has_ticks: bool) -> tuple[float, Callable[[Tuple], Any]] | None:
        return None if has_ticks else (_DEFAULT_TICK_SECS, self.process_tick)


class TicklessBatchingBolt(BatchingBolt):
    """Handles its groups on a timer of its own."""

    secs_between_batches: float = 2
    """The timer's period."""

    def process_tick(self, tup: Tuple) -> Any:
        pass

    def _squall_own_timer(self, has_ticks: bool) -> tuple[float, Callable[[Tuple], Any]] | None:
        return self.secs_between_batches, lambda _: self.process_batches()
