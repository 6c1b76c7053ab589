"""What Squall gives to a flow's functions."""

from datetime import datetime
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

K = TypeVar("K", covariant=True)
V = TypeVar("V", covariant=True)


class WindowResult(NamedTuple, Generic[K, V]):
    """The result of one window. Its own event time is the window's last moment."""

    key: K
    """The key of its records."""
    start: float
    """In seconds since 1970. For a counted window, the number of the key's records before it."""
    end: float
    """The first time or number that is not in it."""
    value: V
    """What the aggregate has made of its records."""


class KeyContext(Protocol[K]):
    """One key's state and timers, as the functions of `process` get them."""

    @property
    def key(self) -> K:
        """The key of the record or timer."""
        ...

    @property
    def state(self) -> dict[Any, Any]:
        """The key's state. Change it in place. An empty one is deleted."""
        ...

    @property
    def time(self) -> float:
        """The time of the record or timer, in seconds since 1970. Event time, if there is any."""
        ...

    def set_timer(
        self,
        secs: float | None = None,
        *,
        at: float | datetime | str | None = None,
        name: str = "",
        by_clock: bool = False,
    ) -> None:
        """Call `on_timer` once, `secs` after `time` or `at` a time. It replaces the key's timer
        of that name. With `by_clock` it runs on the clock even if the stream has event time."""
        ...

    def cancel_timer(self, name: str = "") -> None:
        """Remove the key's timer of that name, if it has one."""
        ...
