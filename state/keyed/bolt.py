"""`StatefulBolt`, which has a dict of state for each key, and timers."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from squall.checkpoints.plan import Declaration, Role
from squall.runtime.operator import Processor
from squall.state.keyed.hooks import KeyedHooks
from squall.state.keyed.inputs import TupleOperator
from squall.state.keyed.operator import Visit


class StatefulBolt(KeyedHooks):
    """Keeps a dict for each key, which counts each input exactly once.

    A key can also have timers, and can expire. Timers are stored with the state, so each fires
    exactly once through crashes, updates and a change of task count. They need not fit in memory.
    """

    @classmethod
    def declaration(cls, conf: Mapping[str, Any]) -> Declaration:
        return Declaration(Role.STATE, needs_checkpoints=True)

    def set_key_timer(
        self,
        secs: float | None = None,
        *,
        at: float | datetime | str | None = None,
        name: str = "",
        by_clock: bool = False,
        holds_windows: bool = True,
    ) -> None:
        """From `update` or a timer's hook: call `process_key_timer` for this key, once.

        Give a time as `at`, or `secs` after the time of the input or timer in progress. That is
        event time if the bolt has a `time_field`. Otherwise, or with `by_clock`, it is the
        clock's. The timer replaces the key's timer of the same `name`. If the input fails, the
        timer is taken back.

        With a `time_field`, windows downstream wait at the input's time until the timer has
        fired, so that its results are not late. Turn `holds_windows` off if those carry the
        timer's own time, or go to no window.
        """
        self.__operator.set_key_timer(secs, at, name, by_clock, holds_windows)

    def cancel_key_timer(self, name: str = "") -> None:
        """From `update` or a timer's hook: remove this key's timer of that name, if it has one."""
        self.__operator.cancel_key_timer(name)

    def for_each_state(self, visit: Visit) -> None:
        """On a tick: call `visit(key, state)` for all of this task's keys, and store changes."""
        self.__operator.visit(visit)

    def create_operator(self) -> Processor:
        self.__operator = TupleOperator(self)
        return self.__operator
