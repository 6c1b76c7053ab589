"""`StatefulBolt`, which has a dict of state for each key, and timers."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from squall.checkpoints.plan import Declaration, Role
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple
from squall.sdk.hooks.inspection import placeholder
from squall.state.durable import DurableBolt
from squall.state.keyed.operator import State, Visit
from squall.state.keyed.timed import TimedOperator, Timer

__all__ = ["State", "StatefulBolt", "Timer"]


class StatefulBolt(DurableBolt):
    """Keeps a dict for each key, which counts each input exactly once.

    A key can also have timers, and can expire. Timers are stored with the state, so each fires
    exactly once through crashes, updates and a change of task count. They need not fit in memory.
    """

    cached_keys = 100_000
    """The most states that a task keeps in memory."""
    expire_secs: float | None = None
    """A key's state and timers are deleted once it has had no input for this long: in event time
    with a `time_field`, and otherwise by the clock. A key that was stored before this was set
    expires only after its next input."""
    time_field: str | None = None
    """The field with a tuple's event time, on which timers and expiry then run. A tuple with no
    valid time becomes a dead letter. No tuple is late: `update` gets each as it arrives, which
    may be well before the watermark has fired the timers of earlier times."""
    time_unit = "s"
    """Of times that are numbers, in that field and in timers: `s` or `ms`."""
    lag_secs: float = 5
    """How far event times may be out of order. Timers wait this much longer."""
    idle_secs: float | None = None
    """When no record has come for this long, event time runs on with the clock. Unset: timers in
    event time wait for later records."""

    @classmethod
    def declaration(cls, conf: Mapping[str, Any]) -> Declaration:
        return Declaration(Role.STATE, needs_checkpoints=True)

    @placeholder
    def update(self, state: State, tup: Tuple) -> None:
        """Change the state of this input's key. Not called for a duplicate."""
        raise NotImplementedError

    def report(self, state: State, tup: Tuple) -> None:
        """Emit, and change nothing. Called after `update`, and for a duplicate too."""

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

    def process_key_timer(self, state: State, timer: Timer) -> None:
        """A key's timer is due. It may emit, change the state, and set later timers.

        Timers fire in the order of their times. If this raises, what it has emitted, changed and
        set is taken back, and the key, name and time become a dead letter that has no replay.

        When the input ends, as with `--until-done`, all timers fire. So that a repeating one
        stops, a timer that is after its key's last input cannot then set its own name again.
        """

    def process_expired(self, state: State, timer: Timer) -> None:
        """The key has expired, and its state is about to be deleted. It may emit.

        If this raises, a dead letter says so, and the key keeps its state and timers. When the
        input ends, all keys expire if the bolt defines this hook, and otherwise none does.
        """

    def for_each_state(self, visit: Visit) -> None:
        """On a tick: call `visit(key, state)` for all of this task's keys, and store changes."""
        self.__operator.visit(visit)

    def create_operator(self) -> Processor:
        self.__operator = TimedOperator(self, StatefulBolt)
        return self.__operator
