"""The time of windows that have no time field. No IO: both clocks are passed in.

Arrival time is the monotonic clock plus an offset, which is taken from the wall clock. A jump of
the wall clock is believed only once it has lasted for five minutes, so a brief one changes nothing.
The offset is stored, and so also serves after a restart on the same host.

If the wall clock is believed to have gone back a little, arrival time waits for it. If it has gone
back by more than a window, arrival time follows, but not into the windows that were open when it
last jumped ahead: those have been emitted.
"""

from collections.abc import Sequence

from squall.checkpoints.records import EARLIEST, END_OF_TIME, MICROS

_TOLERANCE = 2 * MICROS  # a smaller correction is followed at once
_DOUBT = 300 * MICROS


class ArrivalClock:
    def __init__(self, size: int, stored: Sequence[int], monotonic: int, wall: int) -> None:
        """`size` is that of the windows. `stored` is empty if there has been no earlier clock."""
        self.time, offset, self._floor = stored or (wall, wall - monotonic, EARLIEST)
        # On another host or after a reboot, the stored offset gives nonsense. So the time that it
        # gives must lie between the last one and the wall clock, unless that is plainly wrong.
        limit = wall if wall > self.time - _DOUBT else END_OF_TIME
        is_plausible = self.time <= monotonic + offset <= limit
        self.time = monotonic + offset if is_plausible else max(self.time, wall)
        self._size, self._offset, self._agreed_at = size, self.time - monotonic, monotonic

    @property
    def stored(self) -> list[int]:
        return [self.time, self._offset, self._floor]

    def advance(self, monotonic: int, wall: int) -> bool:
        """Returns True if the time has gone back."""
        skew = wall - monotonic - self._offset
        if abs(skew) <= _TOLERANCE or monotonic - self._agreed_at >= _DOUBT:
            self._offset, self._agreed_at = wall - monotonic, monotonic
            if skew > _DOUBT:
                self._floor = self.time + self._size
            elif skew < -_DOUBT and max(wall, self._floor) < self.time - 2 * self._size - _DOUBT:
                self.time = max(wall, self._floor)
                return True
        self.time = max(self.time, monotonic + self._offset)
        return False
