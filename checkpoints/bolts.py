"""The participant of a bolt: it lines up the barriers, and sees every input through.

The bolt cuts when each sender's barrier has arrived, and its child has read all that came before.
Inputs that it has not acked by then go into the checkpoint, and are delivered again after a
restore. Their emits have been held back (see `HeldEmits`), so nothing counts twice.

A bolt in a cycle cannot wait for the barrier on the edge that closes it. It cuts without that one,
and adds what arrives on that edge to the checkpoint until the barrier has come round.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from sys import maxsize
from typing import Protocol

from msgspec.structs import replace

from squall.checkpoints.messages import Cut, Directive
from squall.checkpoints.open_inputs import OpenInputs, Span
from squall.checkpoints.participant import (
    BARRIER_STREAM,
    Participant,
    Phase,
    Reporter,
    Saved,
)
from squall.checkpoints.plan import Plan
from squall.checkpoints.poison import PoisonFinder
from squall.checkpoints.records import DeadLetter, StoredInputs
from squall.checkpoints.retries import Retries, Verdict
from squall.checkpoints.tags import UNKNOWN_SPLIT, checkpoint_of, key_of, select, tag
from squall.stream.batch import Batch, Roots
from squall.stream.exchange import Exchange
from squall.stream.timing import NEVER

_FIRST_RESTART_SECS = 2.0  # into an outage; the time to each further restart doubles
_REMINDER_SECS = 60.0


class ChildProgress(Protocol):
    """Positions in the stream of the child's inputs."""

    sent: int
    synced: int  # it has emitted all for these. An ack does not show that: it may come first.


class BoltParticipant(Participant):
    def __init__(self, task: int, plan: Plan, exchange: Exchange, reporter: Reporter) -> None:
        super().__init__(task, plan, exchange, reporter)
        self.progress: ChildProgress | None = None  # None while it has no child
        self.restarts_in_outage = False
        self._inbox = exchange.queues[task]
        self._inputs, self._retries, self._poison = OpenInputs(), Retries(), PoisonFinder()
        self.follow_plan(plan)
        self._barriers: set[int] = set()  # the senders whose barrier has arrived
        self._received: Counter[int] = Counter()  # tuples in this attempt, by sender
        self._must_consume = 0  # the position that the child must reach
        self._last_passed = 0  # the highest position that it has acked
        self._unsaved: tuple[Saved, list[Batch]] | None = None  # until barriers have come round
        self._restart_after = _FIRST_RESTART_SECS
        self._remind_at = -NEVER

    @property
    def wants_sync(self) -> bool:
        """Whether it is waiting to hear how far the child has read."""
        return self.phase in (Phase.RESTORING, Phase.CUTTING) and not self._child_has_consumed

    @property
    def _child_has_consumed(self) -> bool:
        return self.progress is None or self.progress.synced >= self._must_consume

    @property
    def is_settled(self) -> bool:
        return super().is_settled and not (self._retries and self._retries.outage_since is None)

    def describe_wait(self) -> str:
        if self.phase is Phase.ALIGNING and self._inbox.count and not self.is_blocked():
            return f"[{self.component}], which has {self._inbox.count:,} tuples queued"
        return super().describe_wait()

    # Input

    def admit(self, batch: Batch) -> list[Batch]:
        """A batch of this attempt has arrived. Returns what belongs in the inbox."""
        if batch.stream == BARRIER_STREAM:
            if int(batch.payloads[0]) != self._received[batch.source]:
                self.on_rollback_needed(f"tuples to [{self.component}] were lost")
            else:
                self._barriers.add(batch.source)
            return []
        self._received[batch.source] += batch.count
        if self._unsaved:
            self._unsaved[1].append(select(batch, range(batch.count)))
        return self._without_poison(batch)

    def _without_poison(self, batch: Batch) -> list[Batch]:
        if not self._poison:
            return [batch]
        parts, poison = self._poison.sort(batch)
        self.set_aside([select(each, [0]) for each in poison], self._poison.reason)
        return parts

    def room_for(self, batch: Batch) -> int:
        """How many tuples of the inbox's first batch the child may be given now."""
        if not batch.attempt:
            return maxsize if self.is_restored or not self.role.takes_part else 0
        if self.phase < Phase.RUNNING:
            return 0
        return maxsize if batch.is_retry else self._retries.room

    def on_given(self, first: int, batch: Batch, now: float) -> None:
        if batch.attempt:
            self._inputs.add(first, batch, now)
            self._retries.on_given(0 if batch.is_retry else batch.count)

    def on_acked(self, spans: list[Span]) -> None:
        found, troubled = self._inputs.ack(spans)
        if found:
            self.request_checkpoint()
            self._last_passed = max(self._last_passed, *(stop - 1 for _, stop in spans))
            self._retries.on_pass(_payloads(each for each in troubled if each.is_retry))
            self._poison.on_survived(_payloads(troubled))

    def on_expired(self, spans: list[Span]) -> None:
        """Requests and untracked tuples that the child has held for the message timeout."""
        if batches := self._inputs.take(spans):
            self._retries.forget(_payloads(each for each in batches if each.is_retry))
            self.request_checkpoint()

    def on_failed(self, spans: list[Span], verdict: Verdict, reason: str, now: float) -> None:
        if (batches := self._inputs.take(spans)) and self.phase >= Phase.RESTORED:
            self._poison.on_survived(_payloads(batches))
            # A child reports its acks ahead of the failures that came between them.
            is_overtaken = max(spans)[1] <= self._last_passed
            self._retries.on_failure(batches, verdict, reason, now, is_overtaken)
            self._take_condemned()

    def _take_condemned(self) -> None:
        condemned, self._retries.condemned = self._retries.condemned, []
        self.add_letters([e for batch, why in condemned for e in self._letters_of(batch, why)])

    def set_aside(self, batches: list[Batch], reason: str) -> None:
        self.add_letters([each for batch in batches for each in self._letters_of(batch, reason)])

    def on_dropped(self, batch: Batch) -> None:
        """A full cycle has no room for this batch, which is from this task or for it."""
        letters = self._letters_of(select(batch, range(batch.count)), "The cycle was full.")
        if batch.target != self.task:
            self._sent[batch.target] -= batch.count
            for each in letters:
                each.component = self._plan.components[batch.target]
                each.task = self._plan.index_of(batch.target)
        self.add_letters(letters)

    def _letters_of(self, batch: Batch, reason: str) -> list[DeadLetter]:
        source, stream = self._plan.components[batch.source], batch.stream
        return [
            DeadLetter(
                source=source, stream=stream, payload=line, reason=reason, tag=min(tags or [0])
            )
            for line, tags in zip(batch.payloads, batch.roots, strict=True)
        ]

    def _give_again(self, letters: list[DeadLetter]) -> None:
        self._deliver_stored(
            [StoredInputs(e.source or self.component, e.stream, [e.payload]) for e in letters]
        )

    def _deliver_stored(self, inputs: list[StoredInputs]) -> None:
        for each in inputs:
            count, source = len(each.payloads), self._plan.tasks[each.source][0]
            roots: list[Roots] = [(tag(UNKNOWN_SPLIT, 0),)]
            batch = Batch(source, self.task, each.stream, each.payloads, roots, [0], runs=[count])
            batch.attempt = self.attempt
            batch.measure()
            for part in self._without_poison(batch):
                self._inbox.put(part)

    def on_child_exit(self, cause: str, now: float, is_deliberate: bool = False) -> None:
        inputs, is_blameless = self._inputs.unfinished(), is_deliberate or bool(self.restart_reason)
        is_blameless |= self._plan.finds_poison(self.component)
        reason = f"The task {cause} while it had this tuple."
        self._inputs, self.progress = OpenInputs(), None
        self._must_consume = self._last_passed = 0
        if self.role.takes_part and not is_blameless:
            self._poison.on_crash(inputs, reason, now)
        super().on_child_exit(cause, now, is_deliberate)
        if self.phase < Phase.RESTORED:
            return
        blamed = [] if is_blameless else [each for each in inputs if each.suspect]
        for batch in reversed([each for each in inputs if is_blameless or not each.suspect]):
            self._inbox.put_back(replace(batch, suspect=batch.suspect or not is_blameless))
        if blamed:
            self._retries.on_failure(blamed, Verdict.RAISED, reason, now)
            self._take_condemned()
        if self.phase is Phase.CUTTING:
            self.phase = Phase.ALIGNING

    # The protocol

    def follow_plan(self, plan: Plan) -> None:
        super().follow_plan(plan)
        senders = plan.senders(self.component)
        looping = {each for each in senders if (each, self.component) in plan.loops}
        self._forward_senders = {t for each in senders - looping for t in plan.tasks[each]}
        self._senders = {t for each in senders for t in plan.tasks[each]}

    def roll_back(self) -> None:
        super().roll_back()
        self._retries, self._unsaved = Retries(), None
        self._barriers.clear()
        self._received.clear()
        self._must_consume = 0 if self.progress is None else self.progress.sent

    def follow(self, directive: Directive, now: float) -> None:
        super().follow(directive, now)
        self._retries.is_ending = directive.is_ending

    def _keep_restoring(self, now: float) -> None:
        """A child that still holds records of the old attempt would go on to emit for them."""
        if not self._child_has_consumed:
            return
        if any(any(each.roots) for each in self._inputs.unfinished()):
            self.restart_reason = "it holds tuples from before a rollback"
        else:
            super()._keep_restoring(now)

    def _finish_restoring(self, now: float) -> None:
        restored = self._restored
        self._inputs = OpenInputs()
        super()._finish_restoring(now)
        self._deliver_stored(restored.inputs if restored else [])

    def pump(self, now: float) -> None:
        if self.phase >= Phase.RUNNING and (self._retries or self._retries.wake_at < NEVER):
            is_queued = bool(self._inbox.count) and self._inbox.batches[0].is_retry
            for batch in reversed(self._retries.take_due(now, not (self._inputs or is_queued))):
                self._inbox.put_back(batch)
            self._take_condemned()
        self.wake_at = self._retries.wake_at if self.phase >= Phase.RUNNING else NEVER
        super().pump(now)
        if self.phase is Phase.CUTTING and not self.role.takes_part and self._child_has_consumed:
            self._cut(Cut(), now)
        if self._unsaved and self._barriers == self._senders:
            self._finish_saving(*self._unsaved)

    def _is_aligned(self) -> bool:
        return self._barriers >= self._forward_senders and not any(
            each.attempt and not (each.looped or each.is_retry) for each in self._inbox.batches
        )

    def _begin_cut(self, now: float) -> None:
        self._must_consume = 0 if self.progress is None else self.progress.sent
        if self.role.takes_part:
            super()._begin_cut(now)

    def _save(self, saved: Saved, now: float) -> None:
        queued = [select(each, range(each.count)) for each in self._inbox.batches if each.attempt]
        given = self._inputs.unfinished()
        # Untracked tuples are not stored once the child has them, since it need never ack them.
        tracked = [select(b, [i for i, roots in enumerate(b.roots) if roots]) for b in given]
        saved = saved._replace(summary=replace(saved.summary, is_busy=bool(given)))
        inputs = [*tracked, *self._retries.batches(), *queued]
        self._unsaved = saved, inputs

    def _finish_saving(self, saved: Saved, batches: list[Batch]) -> None:
        batches = [each for each in batches if each.count]
        held: dict[int, int] = {}
        for root in {root for batch in batches for roots in set(batch.roots) for root in roots}:
            number = checkpoint_of(root, self._checkpoint) if key_of(root) else 0
            held[key_of(root)] = min(number, held.get(key_of(root), number))
        components = self._plan.components
        inputs = [StoredInputs(components[e.source], e.stream, e.payloads[:]) for e in batches]
        is_busy, size = saved.summary.is_busy or bool(inputs), sum(each.size for each in batches)
        summary = replace(saved.summary, held=held, is_busy=is_busy, unacked_bytes=size)
        self.saved = saved._replace(part=replace(saved.part, inputs=inputs), summary=summary)
        self._unsaved = None
        self._barriers.clear()

    def pulse(self, now: float) -> None:
        self._poison.pulse(now)
        since, oldest = self._retries.outage_since, self._inputs.oldest_record_at()
        if since is None:
            if self._restart_after != _FIRST_RESTART_SECS:
                self.reporter.log(logging.INFO, "Tuples pass again, so the stream goes on")
                self._restart_after, self._remind_at = _FIRST_RESTART_SECS, -NEVER
            if oldest is not None and now - oldest > self._plan.stall_secs:
                self._remind(f"It has not acked a tuple that it got {now - oldest:.0f} s ago.", now)
            return
        cause = self._retries.last_reason.partition("\n")[0]
        self._remind(f"Every tuple fails, so the stream is held and they are retried: {cause}", now)
        if now - since >= self._restart_after:
            self._restart_after += min(self._restart_after, _REMINDER_SECS)
            if self.restarts_in_outage and self.child_is_ready and not self.role.takes_part:
                self.restart_reason = "every tuple fails, and that may renew its connections"

    def _remind(self, text: str, now: float) -> None:
        if now >= self._remind_at:
            self._remind_at = now + _REMINDER_SECS
            self.reporter.error(text)


def _payloads(batches: Iterable[Batch]) -> list[bytes]:
    return [payload for batch in batches for payload in batch.payloads]
