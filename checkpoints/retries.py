"""What becomes of an input that a bolt has failed: another try, or a dead letter. No IO.

- An input is tried again for a few seconds after an exception or a crash, and for two minutes after
  an explicit `fail`. Other inputs go on meanwhile. It then becomes a dead letter.
- If several inputs fail in one call, none of them is blamed. They are tried again in halves, with
  nothing else given to the bolt meanwhile, until the bad one fails by itself.
- If several different inputs fail and no later one passes, the fault is probably not theirs. That
  is an *outage*: nothing is blamed, and the stream is held. A few more inputs are let in at each
  probe, in case it is only a stretch of bad records. The first one that passes ends the outage.
- If an input that had failed then passes, the outage was real, and the others start afresh. So a
  service that comes and goes does not use up their tries.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from heapq import heappop, heappush
from itertools import count, groupby
from sys import maxsize

from msgspec.structs import replace

from squall.stream.backoff import doubling
from squall.stream.batch import Batch, Roots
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
class _Input:
    """A tuple that has failed."""

    kind: Batch  # with no tuples; it gives the source, the stream and the attempt
    payload: bytes
    roots: Roots
    since: float | None = None  # when it first failed by itself
    strikes: int = 0
    shared_strikes: int = 0


class Retries:
    """Each batch that it is given has one entry of `roots` for each tuple, as `select` makes."""

    def __init__(self) -> None:
        self.outage_since: float | None = None
        self.last_reason = ""
        self.is_ending = False
        self.wake_at = NEVER
        self.condemned: list[tuple[Batch, str]] = []  # the owner takes these, with their reasons
        self._waiting: list[tuple[float, int, _Input]] = []  # a heap, by due time
        self._groups: deque[list[_Input]] = deque()  # each to be tried with nothing beside it
        # Those that are being tried again. They come back with nothing but their values.
        self._trying: defaultdict[bytes, list[_Input]] = defaultdict(list)
        self._serials = count()
        self._failing: set[bytes] = set()  # those that have first failed since the last pass
        self._is_outage_unproven = False  # no retry has passed since the last one began
        self._fails_in_groups = False
        self._isolated_until: float | None = None
        self._probe_at = 0.0
        self._probe_size = self._probe_room = 0

    def __bool__(self) -> bool:
        return bool(self._waiting or self._groups)

    def batches(self) -> list[Batch]:
        """The inputs that wait."""
        return list(
            _joined([*(e for g in self._groups for e in g), *(e[2] for e in self._waiting)])
        )

    @property
    def room(self) -> int:
        """How many new inputs the bolt may be given now."""
        if self._groups or self._isolated_until is not None or len(self._waiting) >= MAX_WAITING:
            return 0
        return maxsize if self.outage_since is None else self._probe_room

    def on_given(self, inputs: int) -> None:
        self._probe_room = max(0, self._probe_room - inputs)

    def on_pass(self, retried: list[bytes]) -> None:
        """Some inputs have passed, among them these retries."""
        self._failing.clear()
        self.outage_since = None
        self.forget(retried)
        if retried and self._is_outage_unproven:
            self._is_outage_unproven = False
            trying = (each for alike in self._trying.values() for each in alike)
            for each in [*trying, *(entry[2] for entry in self._waiting)]:
                each.since, each.strikes = None, 0

    def forget(self, retried: Iterable[bytes]) -> None:
        for payload in retried:
            self._take_trying(payload)

    def _take_trying(self, payload: bytes) -> _Input | None:
        alike = self._trying[payload]
        if len(alike) <= 1:
            del self._trying[payload]
        return alike.pop() if alike else None

    def on_failure(
        self,
        batches: list[Batch],
        verdict: Verdict,
        reason: str,
        now: float,
        is_overtaken: bool = False,
    ) -> None:
        """These have failed in one call. `is_overtaken`: a later input has already passed."""
        inputs = [each for batch in batches for each in self._inputs_of(batch)]
        self.last_reason, self.wake_at = reason, now
        if verdict is Verdict.REFUSED:
            self._condemn(inputs, reason)
        elif verdict is Verdict.RAISED and len(inputs) > 1:
            self._split(inputs, reason, now)
        else:
            for each in inputs:
                if each.since is None and not is_overtaken:
                    self._note_first_failure(each, now)
                self._judge(each, verdict, reason, now)

    def _inputs_of(self, batch: Batch) -> Iterator[_Input]:
        kind = replace(batch, payloads=[], roots=[], edges=[], is_retry=True, suspect=False)
        for payload, roots in zip(batch.payloads, batch.roots, strict=True):
            known = self._take_trying(payload) if batch.is_retry else None
            found = known or _Input(kind, payload, roots)
            found.kind, found.roots = kind, roots  # it may be another with the same values
            yield found

    def _is_holding(self, now: float) -> bool:
        since = self.outage_since
        return since is not None and not (self.is_ending and now - since >= _FINAL_OUTAGE_SECS)

    def _note_first_failure(self, failed: _Input, now: float) -> None:
        if self.outage_since is None:
            self._failing.add(failed.payload)
            if len(self._failing) >= OUTAGE_INPUTS:
                self.outage_since, self._probe_at = now, now + _PROBE_SECS
                self._probe_size = self._probe_room = 0
                self._is_outage_unproven = True

    def _split(self, inputs: list[_Input], reason: str, now: float) -> None:
        """A bolt that always fills its batch up may never let the bad input fail by itself."""
        self._fails_in_groups = True
        for each in () if self._is_holding(now) else inputs:
            each.shared_strikes += 1
        self._condemn([e for e in inputs if e.shared_strikes > _SHARED_STRIKES], reason)
        kept = [each for each in inputs if each.shared_strikes <= _SHARED_STRIKES]
        self._groups.extendleft(filter(None, [kept[len(kept) // 2 :], kept[: len(kept) // 2]]))

    def _judge(self, failed: _Input, verdict: Verdict, reason: str, now: float) -> None:
        first_secs, longest_secs, trying_secs = _SCHEDULES[verdict]
        if failed.since is None:
            failed.since = now
        elif not self._is_holding(now):
            failed.strikes += 1
            if failed.strikes >= _STRIKES and now - failed.since >= trying_secs:
                self._condemn([failed], reason)
                return
        due_at = now + doubling(failed.strikes + 1, first_secs, longest_secs)
        heappush(self._waiting, (due_at, next(self._serials), failed))

    def _condemn(self, inputs: list[_Input], reason: str) -> None:
        self.condemned += [(batch, reason) for batch in _joined(inputs)]

    def take_due(self, now: float, is_idle: bool) -> list[Batch]:
        """The inputs to try again now. `is_idle`: the bolt has finished all that it was given."""
        is_holding = self._is_holding(now)
        due = [] if is_holding else self._take_waiting(now)
        next_at = self._waiting[0][0] if self._waiting else NEVER
        if self.outage_since is not None:
            due += self._take_probe(now, is_holding)
            next_at = self._probe_at if is_holding else min(next_at, self._probe_at)
        if self._fails_in_groups:
            self._groups += [[each] for each in due]
            due = self._take_group(now, is_idle)
        self.wake_at = min(next_at, NEVER if self._isolated_until is None else self._isolated_until)
        for each in due:
            self._trying[each.payload].append(each)
        return list(_joined(due))

    def _take_waiting(self, now: float) -> list[_Input]:
        due = []
        while self._waiting and self._waiting[0][0] <= now:
            due.append(heappop(self._waiting)[2])
        return due

    def _take_probe(self, now: float, with_retry: bool) -> list[_Input]:
        if now < self._probe_at:
            return []
        self._probe_at = now + _PROBE_SECS
        self._probe_size = self._probe_room = min(MAX_WAITING, 2 * self._probe_size or 1)
        return [heappop(self._waiting)[2]] if self._waiting and with_retry else []

    def _take_group(self, now: float, is_idle: bool) -> list[_Input]:
        if not (is_idle or (self._isolated_until is not None and now >= self._isolated_until)):
            if self._groups and self._isolated_until is None:
                self._isolated_until = now + _ISOLATION_SECS
            return []
        self._isolated_until = now + _ISOLATION_SECS if self._groups else None
        return self._groups.popleft() if self._groups else []


def _joined(inputs: list[_Input]) -> Iterator[Batch]:
    for _, alike in groupby(inputs, lambda each: (each.kind.source, each.kind.stream)):
        group = list(alike)
        payloads, roots = [each.payload for each in group], [each.roots for each in group]
        batch = replace(group[0].kind, payloads=payloads, roots=roots, edges=[0] * len(group))
        batch.measure()
        yield batch
