"""What becomes of an input that a bolt has failed: another try, or a dead letter. No IO.

- An input is tried again for a few seconds after an exception or a crash, and for two minutes after
  an explicit `fail`. Other inputs go on meanwhile. It then becomes a dead letter.
- If several inputs fail in one call, none of them is blamed. They are tried again in halves, with
  nothing else given to the bolt meanwhile, until the bad one fails by itself.
- If several different inputs fail and none passes, the fault is probably not theirs. That is an
  *outage*: none of them is blamed, and the stream is held. A few more inputs are let in at each
  probe, in case it is only a stretch of bad records. The first one that passes ends the outage.

Inputs are told apart by their values, which stay the same however they are batched.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from heapq import heappop, heappush
from itertools import count, groupby
from sys import maxsize

from msgspec.structs import replace

from squall.checkpoints.tags import select
from squall.stream.backoff import doubling
from squall.stream.batch import Batch
from squall.stream.timing import NEVER

OUTAGE_INPUTS = 5
MAX_WAITING = 10_000  # inputs; with that many, the bolt gets no new ones
_STRIKES, _SHARED_STRIKES = 3, 30  # failed retries, by itself or in a group
_PROBE_SECS = 0.5
_ISOLATION_SECS = 5.0  # the longest wait for a batching bolt to finish what it holds
_FINAL_OUTAGE_SECS = 10.0  # when no more input will come that could end it


class Verdict(IntEnum):
    RAISED = 0  # an exception, or the death of the child
    FAILED = 1  # an explicit `fail`, which means "later"
    REFUSED = 2  # trying again is known to be useless


# The first pause, the longest, and for how long it is tried.
_SCHEDULES = {Verdict.RAISED: (0.3, 2.0, 2.0), Verdict.FAILED: (0.1, 30.0, 120.0)}


@dataclass(slots=True)
class _History:
    since: float
    passes: int  # the bolt's count when this input first failed
    strikes: int = 0
    shared_strikes: int = 0
    reason: str = ""


class Retries:
    def __init__(self) -> None:
        self.outage_since: float | None = None
        self.last_reason = ""
        self.is_ending = False
        self.wake_at = NEVER
        self.condemned: list[tuple[Batch, str]] = []  # the owner takes these, with their reasons
        self._histories: dict[bytes, _History] = {}
        self._waiting: list[tuple[float, int, Batch]] = []  # a heap of single inputs, by due time
        self._groups: deque[list[Batch]] = deque()  # each to be tried with nothing beside it
        self._serials = count()
        self._passes = 0
        self._failing: set[bytes] = set()  # those that have first failed since the last pass
        self._fails_in_groups = False
        self._isolated_until: float | None = None
        self._probe_at = 0.0
        self._probe_size = self._probe_room = 0

    def __bool__(self) -> bool:
        return bool(self._waiting or self._groups)

    def batches(self) -> list[Batch]:
        return [*(e for group in self._groups for e in group), *(e[2] for e in self._waiting)]

    @property
    def room(self) -> int:
        """How many new inputs the bolt may be given now."""
        if self._groups or self._isolated_until is not None or len(self._waiting) >= MAX_WAITING:
            return 0
        return maxsize if self.outage_since is None else self._probe_room

    def on_given(self, inputs: int) -> None:
        self._probe_room = max(0, self._probe_room - inputs)

    def on_pass(self, retried: Iterable[bytes]) -> None:
        self._passes += 1
        self._failing.clear()
        self.outage_since = None
        for payload in retried:
            self._histories.pop(payload, None)

    def on_failure(self, batches: list[Batch], verdict: Verdict, reason: str, now: float) -> None:
        """These have failed in one call."""
        singles = [single for batch in batches for single in _singles(batch)]
        self.last_reason, self.wake_at = reason, now
        if verdict is Verdict.REFUSED:
            self.condemned += [(each, reason) for each in singles]
        elif verdict is Verdict.RAISED and len(singles) > 1:
            self._split(singles, reason, now)
        else:
            for each in singles:
                self._judge(each, verdict, reason, now)

    def _split(self, singles: list[Batch], reason: str, now: float) -> None:
        """A bolt that always fills its batch up may never let the bad input fail by itself."""
        self._fails_in_groups = True
        kept = []
        for each in singles:
            history = self._history(each, now)
            history.shared_strikes += each.is_retry and self.outage_since is None
            if history.shared_strikes >= _SHARED_STRIKES:
                self._condemn(each, reason)
            else:
                kept.append(each)
        self._groups.extendleft(filter(None, [kept[len(kept) // 2 :], kept[: len(kept) // 2]]))

    def _history(self, single: Batch, now: float) -> _History:
        return self._histories.setdefault(single.payloads[0], _History(now, -1))

    def _judge(self, single: Batch, verdict: Verdict, reason: str, now: float) -> None:
        history = self._history(single, now)
        history.reason = reason
        if history.passes < 0:  # it has failed by itself for the first time
            history.since, history.passes = now, self._passes
            self._failing.add(single.payloads[0])
        if len(self._failing) >= OUTAGE_INPUTS and self.outage_since is None:
            self.outage_since, self._probe_at = now, now + _PROBE_SECS
            self._probe_size = self._probe_room = 0
        is_excused = self.outage_since is not None and history.passes == self._passes
        history.strikes += single.is_retry and not is_excused
        first_secs, longest_secs, trying_secs = _SCHEDULES[verdict]
        if not is_excused and history.strikes >= _STRIKES and now - history.since >= trying_secs:
            self._condemn(single, reason)
        else:
            due_at = now + doubling(history.strikes + 1, first_secs, longest_secs)
            heappush(self._waiting, (due_at, next(self._serials), single))

    def _condemn(self, single: Batch, reason: str) -> None:
        self._histories.pop(single.payloads[0], None)
        self.condemned.append((single, reason))

    def take_due(self, now: float, is_idle: bool) -> list[Batch]:
        """The inputs to try again now. `is_idle`: the bolt has finished all that it was given."""
        due = self._take_probe(now) if self.outage_since is not None else self._take_waiting(now)
        if self._fails_in_groups:
            self._groups += [[each] for each in due]
            due = self._take_group(now, is_idle)
        next_at = self._waiting[0][0] if self._waiting else NEVER
        if self.outage_since is not None:
            next_at = self._probe_at
        self.wake_at = min(next_at, NEVER if self._isolated_until is None else self._isolated_until)
        return [replace(each, is_retry=True, suspect=False) for each in _joined(due)]

    def _take_waiting(self, now: float) -> list[Batch]:
        due = []
        while self._waiting and self._waiting[0][0] <= now:
            due.append(heappop(self._waiting)[2])
        return due

    def _take_probe(self, now: float) -> list[Batch]:
        if now < self._probe_at:
            return []
        self._probe_at = now + _PROBE_SECS
        self._probe_size = self._probe_room = min(MAX_WAITING, 2 * self._probe_size or 1)
        if self.is_ending and now - (self.outage_since or 0) >= _FINAL_OUTAGE_SECS:
            for single in self._take_waiting(NEVER):
                self._condemn(single, self._history(single, now).reason or self.last_reason)
        return [heappop(self._waiting)[2]] if self._waiting else []

    def _take_group(self, now: float, is_idle: bool) -> list[Batch]:
        if not (is_idle or (self._isolated_until is not None and now >= self._isolated_until)):
            if self._groups and self._isolated_until is None:
                self._isolated_until = now + _ISOLATION_SECS
            return []
        self._isolated_until = now + _ISOLATION_SECS if self._groups else None
        return self._groups.popleft() if self._groups else []


def _singles(batch: Batch) -> Iterator[Batch]:
    for payload, roots in zip(batch.payloads, batch.roots, strict=True):
        single = replace(batch, payloads=[payload], roots=[roots], edges=[0])
        single.measure()
        yield single


def _joined(singles: list[Batch]) -> Iterator[Batch]:
    for _, alike in groupby(singles, lambda each: (each.source, each.stream)):
        group = list(alike)
        payloads, roots = [e.payloads[0] for e in group], [e.roots[0] for e in group]
        yield select(replace(group[0], payloads=payloads, roots=roots), range(len(group)))
