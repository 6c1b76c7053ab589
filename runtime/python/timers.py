"""An operator's timers, with the time passed in."""

from collections.abc import Hashable

from squall.stream.timing import NEVER, next_tick


class Timers:
    def __init__(self) -> None:
        self.due_at = NEVER  # of the earliest
        self._once: dict[Hashable, float] = {}  # when each key is due
        self._periodic_key: Hashable = None
        self._period, self._periodic_at = 0.0, NEVER

    def set(self, key: Hashable, at: float) -> None:
        self._once[key] = min(at, self._once.get(key, NEVER))
        self.due_at = min(at, self.due_at)

    def set_periodic(self, key: Hashable, period: float, now: float) -> None:
        self._periodic_key, self._period, self._periodic_at = key, period, now + period
        self._update()

    def has_one_shot_due(self, now: float) -> bool:
        return any(at <= now for at in self._once.values())

    def take_due(self, now: float) -> list[Hashable]:
        keys = [key for key, at in self._once.items() if at <= now]
        for key in keys:
            del self._once[key]
        if self._periodic_at <= now:
            keys.insert(0, self._periodic_key)
            period = self._period
            self._periodic_at = next_tick(self._periodic_at, period, now) if period else now
        self._update()
        return keys

    def _update(self) -> None:
        self.due_at = min([self._periodic_at, *self._once.values()])
