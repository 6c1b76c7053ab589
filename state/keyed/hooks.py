"""What the author of a stateful bolt sets, defines and receives."""

from typing import Any, NamedTuple

from squall.runtime.tuples import Tuple
from squall.sdk.hooks.inspection import placeholder
from squall.state.durable import DurableBolt

State = dict[Any, Any]


class Timer(NamedTuple):
    """What `process_key_timer` and `process_expired` get."""

    key: tuple[Any, ...]
    """The values that its inputs are grouped by."""
    name: str
    """As given to `set_key_timer`. Empty for expiry."""
    time: float
    """When it was due: since 1970, in the bolt's `time_unit`."""


class KeyedHooks(DurableBolt):
    cached_keys = 100_000
    """The most states that a task keeps in memory."""
    expire_secs: float | None = None
    """A key's state and timers are deleted once it has had no input for this long: in event time
    with a `time_field`, and otherwise by the clock. A key that was stored before this was set
    expires only after its next input."""
    time_field: str | None = None
    """The field with a tuple's event time, on which timers and expiry then run. A tuple with no
    valid time becomes a dead letter. No tuple is late. One that is stamped after a timer or the
    expiry of its key waits until that has fired."""
    time_unit = "s"
    """Of times that are numbers, in that field and in timers: `s` or `ms`."""
    lag_secs: float = 5
    """How far event times may be out of order. Timers wait this much longer."""
    idle_secs: float | None = None
    """When no record has come for this long, event time runs on with the clock. Unset: timers in
    event time wait for later records."""

    @placeholder
    def update(self, state: State, tup: Tuple) -> None:
        """Change the state of this input's key. Not called for a duplicate."""
        raise NotImplementedError

    def report(self, state: State, tup: Tuple) -> None:
        """Emit, and change nothing. Called after `update`, and for a duplicate too."""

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
