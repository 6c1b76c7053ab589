"""Simulated time, and the pipes and connections that take some of it."""

from heapq import heappop, heappush
from itertools import count


class Clock:
    def __init__(self, chance):
        self.now = 0.0
        self.chance = chance
        self._events = []
        self._serials = count()

    def __call__(self):
        return self.now

    def at(self, time, action):
        heappush(self._events, (max(time, self.now), next(self._serials), action))

    def after(self, seconds, action):
        self.at(self.now + seconds, action)

    def latency(self):
        """Mostly a few milliseconds, but spread widely enough for any order of events."""
        return 0.001 * 50 ** (self.chance.random() ** 2)

    def step(self):
        self.now, _, action = heappop(self._events)
        action()


class Pipe:
    """Delivers in order."""

    def __init__(self, clock):
        self._clock = clock
        self._free_at = 0.0

    def send(self, deliver):
        self._free_at = max(self._free_at, self._clock.now + self._clock.latency())
        self._clock.at(self._free_at, deliver)

    def delay(self, seconds):
        """Hold up what is sent next, and all that follows."""
        self._free_at = max(self._free_at, self._clock.now) + seconds
