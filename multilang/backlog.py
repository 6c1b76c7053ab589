"""What a bolt's child has been sent, and how much of it the child has consumed.

Tuples have consecutive ids, so progress is a position. An ack shows that the child has got that
far. So does the sync that answers a heartbeat, which is all we hear from a bolt that acks later.
"""

import re
from collections import deque
from collections.abc import Sequence
from random import randrange
from typing import NamedTuple

from squall.stream.anchors import Receipt
from squall.stream.counters import Counters
from squall.stream.pace import Pace
from squall.stream.timing import SYSTEM, TICK_STREAM

TUPLE_ID = re.compile(r"[1-9][0-9]{14}")  # as `Backlog` gives them out


class _Write(NamedTuple):
    first: int
    payloads: Sequence[bytes]
    receipt: Receipt


class Backlog:
    def __init__(self, counters: Counters, now: float) -> None:
        self._counters = counters
        self._writes: deque[_Write] = deque()
        self._heartbeats: deque[int] = deque()  # the positions of those not yet answered
        # The start is random, so that an id is unlikely to occur in a tuple by chance, or in
        # another process: some bolts drop a tuple whose id they have seen.
        self.sent = self.consumed = self.synced = self.marked = randrange(10**14, 9 * 10**14)
        self.own_pace = Pace()  # while the child has something to do
        self.pace = Pace()  # also counting the time for which back pressure holds it
        self.call_secs = 0.0  # what the child takes to get through even a single tuple
        self._working_since = self._wanted_since = now

    def __len__(self) -> int:
        return self.sent - self.consumed

    @property
    def awaits_sync(self) -> bool:
        return bool(self._heartbeats)

    @property
    def quiet_stretch(self) -> int:
        """The tuples that the child must get through before a heartbeat makes it speak."""
        return max(1, (self._heartbeats[0] if self._heartbeats else self.sent) - self.consumed)

    def rest(self, now: float) -> None:
        """Nothing is waiting for the child, so the time until now says nothing of its pace."""
        self._wanted_since = now

    def add(self, payloads: Sequence[bytes], receipt: Receipt) -> range:
        """Give out the ids for these tuples."""
        if not self:
            self._working_since = receipt.time
        first = self.sent + 1
        self._writes.append(_Write(first, payloads, receipt))
        self.sent += len(payloads)
        return range(first, self.sent + 1)

    def mark(self, position: int) -> None:
        """A heartbeat follows the tuple at `position`."""
        self._heartbeats.append(position)
        self.marked = position

    def sync(self) -> None:
        if self._heartbeats:
            self.synced = self._heartbeats.popleft()

    def advance(self, position: int, now: float, unwatched_secs: float = 0.0) -> float:
        """Return how long the worker had waited for this progress."""
        count = position - self.consumed
        if count <= 0:
            return 0.0
        working = now - self._working_since
        self.call_secs = working if count == 1 else min(self.call_secs, working)
        self.own_pace.record(count, working)
        self.pace.record(count, now - self._wanted_since)
        self._working_since = self._wanted_since = now
        unsure = 0.0
        if position == self.sent:  # it ran out of work at some unknown moment of that time
            unsure = working if working <= unwatched_secs else unwatched_secs / 2
        while self.consumed < position:
            first, payloads, receipt = self._writes[0]
            last = first + len(payloads) - 1
            done = min(position, last) - self.consumed
            self.consumed += done
            self._counters["executed", receipt.component, receipt.stream] += done
            self._counters["execute_secs", receipt.component, receipt.stream] += (
                (working - unsure) * done / count
            )
            self._counters["unsure_secs", receipt.component, receipt.stream] += (
                unsure * done / count
            )
            if self.consumed == last:
                self._writes.popleft()
        return working

    def uncounted_secs(self, now: float) -> float:
        return now - self._working_since if self else 0.0

    def count_other_work(self, seconds: float, now: float) -> None:
        """Count time just spent on a tick or timer, except what a waiting tuple will count."""
        waited = self.uncounted_secs(now)
        self._counters["execute_secs", SYSTEM, TICK_STREAM] += max(0.0, seconds - waited)

    def oldest(self) -> tuple[bytes, Receipt] | None:
        """The tuple that the child is presumably working on."""
        if not self._writes:
            return None
        first, payloads, receipt = self._writes[0]
        return payloads[self.consumed + 1 - first], receipt
