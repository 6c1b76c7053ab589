"""The link from one worker to another. It grants credit, and notices what nng has lost.

nng drops messages when a connection breaks, and says nothing. So each side numbers its envelopes,
and a *conversation* is an unbroken series of them, with an id. A new id from the peer, a gap in the
numbers or a long silence ends the conversation: credit starts afresh, and the owner fails whatever
may have been lost. A *life* is a random id that a worker takes at each start.

A link lasts for as long as both workers are in the assignment. They take up a new one at different
moments, and in between their envelopes are empty. So nothing is lost, and a worker never hears of
a task or a placement that it does not know yet.

Each worker would notice a peer's loss at another moment, and fail the replays that the first had
caused. So the first tells the others, ahead of any replay, and they pass that on in the same way.

Credit is per destination task. The receiver states how many tuples may be under way, and releases
those that have arrived whenever the task's queue has room. Everything else needs no credit, and
the receiver always reads, so traffic in both directions cannot deadlock. The credit must cover the
link's round trip, so each envelope carries its sender's time and echoes the peer's.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import islice
from math import inf
from typing import NamedTuple, TypeVar

from msgspec import Struct

from squall.stream.batch import FULL_BYTES, Batch, BatchQueue
from squall.stream.ledger import Cause, Failure, Updates

# Small enough that acks never wait long behind data. One tuple may go beyond it.
_DATA_BYTES = 1 << 20
_MAX_ACKS, _MAX_FAILS = 20_000, 1000  # a fail may carry an exception's text
_MAX_HELD_UPDATES = 200_000  # for a silent peer. Past that, their trees are left to time out.
# What an envelope can hold besides that one tuple, generously.
ENVELOPE_SLACK_BYTES = 4 << 20
# Envelopes come every second, so this much silence is not just a busy machine.
SILENCE_SECS = 10.0
_LIVES_KEPT = 16  # by then, every worker has long heard of the oldest one's death
_CONVERSATIONS_IN_AN_EPOCH = 1 << 24

_NO_UPDATES = Updates()

T = TypeVar("T")


class Loss(NamedTuple):
    """A notice that a worker has died or fallen silent."""

    worker: int
    life: int
    died: bool  # False if it only fell silent, which may be so for the reporter alone


class Envelope(Struct, array_like=True):
    """One message from a worker to another."""

    conversation: int  # its id; the ids count up within one life
    echo: int  # the receiver's conversation, as far as the sender knows
    number: int
    grants: dict[int, tuple[int, int]]  # task -> batches released so far, tuples allowed under way
    acks: dict[int, int]
    fails: dict[int, Failure]
    batches: list[Batch]
    life: int = 0  # random, and new whenever the sender starts
    losses: tuple[Loss, ...] = ()
    agreed: bool = True  # the sender would notice if an envelope were lost
    control: bytes = b""  # a message of the checkpoint protocol
    sent_at: float = 0.0
    # The last `sent_at` that the sender has received, plus the time since. None before the first.
    echoed_at: float | None = None


class Link:
    """This worker's end of the link to one peer. It does no IO."""

    def __init__(
        self,
        outboxes: Mapping[int, BatchQueue],
        inboxes: Mapping[int, BatchQueue],
        lost: Updates,
        life: int,
        now: float,
        epoch: int = 0,
    ) -> None:
        """The queues are those of the peer's tasks and of ours. Lost tuples fail in `lost`."""
        self._outboxes = outboxes
        self._inboxes = inboxes
        self._lost = lost
        self._life = life
        # The peer may still have its end of an earlier link, so the ids must go on rising.
        self._conversation = life + epoch * _CONVERSATIONS_IN_AN_EPOCH
        self._first_epoch = self._epoch = self._peer_epoch = epoch
        self._heard_at = now
        self._given_up_at = -inf
        self._newest = 0  # of the conversations of the peer's present life
        self._dead: deque[int] = deque(maxlen=_LIVES_KEPT)
        self.peer_life = 0
        self.losses: list[Loss] = []  # to tell the peer of
        self.control = b""  # the checkpoint message to send; a later one replaces it
        self._under_way: dict[int, BatchQueue] = {}  # sent to each task, and not yet released
        self.updates = Updates()  # for the peer's ledgers
        self.looped = BatchQueue()  # a cycle cannot wait for credit
        self.silences = 0  # counts long silences, after each of which the owner redials
        self._begin(peer=0)

    def _begin(self, peer: int) -> None:
        for queue in self._under_way.values():
            trees = (roots for batch in queue.batches for roots in batch.roots)
            self._lost.fail(trees, Failure(Cause.LOST))
        self._under_way = {task: BatchQueue() for task in self._outboxes}
        self._released: dict[int, int] = defaultdict(int)
        for outbox in self._outboxes.values():
            outbox.limit = 0
        self._peer = peer
        self._clock_offset: float | None = None  # from our clock to the peer's last `sent_at`
        self._agreed = self._peer_agreed = False
        self._numbered = self._expected = 0
        self._arrived: dict[int, int] = defaultdict(int)
        self._granted: dict[int, tuple[int, int]] = {}
        self._due = True
        self.sent = self.received = 0  # batches; a drain compares the counts of the two ends

    def reassign(
        self, outboxes: Mapping[int, BatchQueue], inboxes: Mapping[int, BatchQueue], epoch: int
    ) -> None:
        """Go on under a new assignment. The peer passes on what reaches it for a task that left."""
        for task in self._outboxes.keys() - outboxes.keys():
            self._released[task] += len(self._under_way.pop(task).batches)
        for task in outboxes.keys() - self._outboxes.keys():
            self._under_way[task], outboxes[task].limit = BatchQueue(), 0
        self._outboxes, self._inboxes, self._epoch = outboxes, inboxes, epoch
        # The peer may have ignored a grant under another assignment, so all are stated again.
        self._granted = {task: (each[0], -1) for task, each in self._granted.items()}
        self.control, self._due = b"", True

    def is_for_us(self, envelope: Envelope, epoch: int) -> bool:
        """Under another assignment, the peer's slot may run another version of the topology."""
        if epoch > self._epoch:
            return envelope.life == self.peer_life
        return epoch >= self._first_epoch

    def start_over(self) -> None:
        """End the conversation, so that the peer fails the trees that may have come this way."""
        self._break_off()

    def _break_off(self) -> bool:
        was_up = self._agreed
        self._conversation += 1
        self._begin(peer=0)
        return was_up

    def pulse(self, now: float) -> bool:
        """Call once a second. True if the conversation has ended."""
        self._due = True
        if now - self._heard_at < SILENCE_SECS:
            return False
        self._heard_at = now
        self.silences += 1
        if len(self.updates.acks) + len(self.updates.fails) > _MAX_HELD_UPDATES:
            self.updates = Updates()
        self.losses.clear()
        if self._agreed:
            self._given_up_at = now
        return self._break_off()

    def give_up(self, loss: Loss, now: float) -> bool:
        """Act on the peer's loss. Return False if that was done, or the peer is still heard."""
        if not loss.died:
            if now - (self._heard_at if self._agreed else self._given_up_at) < SILENCE_SECS / 2:
                return False
            self._given_up_at = now
            self._break_off()
            return True
        if loss.life in self._dead:
            return False
        self._dead.append(loss.life)
        if loss.life == self.peer_life:
            self._break_off()
        return True

    def is_of_new_life(self, envelope: Envelope) -> bool:
        """Whether it shows that the peer has died during a conversation."""
        return self._agreed and envelope.life != self.peer_life and envelope.life not in self._dead

    def _is_straggler(self, envelope: Envelope) -> bool:
        """TCP may deliver what a closed connection held after a new one has taken over."""
        if envelope.life == self.peer_life:
            return envelope.conversation < self._newest
        return self._agreed and envelope.life in self._dead

    def receive(self, envelope: Envelope, now: float, epoch: int = 0) -> bool:
        """Account for an envelope, which the caller delivers. True if a conversation ended."""
        if self._is_straggler(envelope):
            return False
        self._heard_at, self.peer_life, self._newest = now, envelope.life, envelope.conversation
        self._peer_epoch, ended = epoch, False
        if envelope.conversation != self._peer:
            ended = self._agreed
            self._begin(envelope.conversation)
        if envelope.echo != self._conversation:
            self._due = True
            return ended
        if envelope.number != self._expected:
            return self._break_off() or ended
        self._due |= not self._agreed
        self._agreed, self._peer_agreed = True, envelope.agreed
        self._expected += 1
        self._clock_offset = envelope.sent_at - now
        if envelope.echoed_at is not None:
            for inbox in self._inboxes.values():
                inbox.round_trip = max(inbox.round_trip, now - envelope.echoed_at)
        self.received += len(envelope.batches)
        for batch in envelope.batches:
            self._arrived[batch.target] += not batch.looped
        for task, (released, limit) in envelope.grants.items():
            if under_way := self._under_way.get(task):  # or the task has left the peer
                while self._released[task] < released:
                    under_way.take_unopened(under_way.count, under_way.size)
                    self._released[task] += 1
                self._outboxes[task].limit = under_way.limit = limit
        return ended

    def poll(self, now: float) -> Envelope | None:
        """The next envelope, if there is anything to say. Call it only when one can be sent."""
        if self._peer_epoch != self._epoch:
            return self._envelope({}, {}, {}, [], (), b"", now) if self._due else None
        grants = self._new_grants()
        batches = self._take_batches() if self._agreed else []
        updates = self.updates if self._peer_agreed else _NO_UPDATES
        control = self.control if self._agreed else b""
        if not (self._due or grants or batches or updates or self.losses or control):
            return None
        self.control = b"" if control else self.control
        self.sent += len(batches)
        acks, fails = _take_some(updates.acks, _MAX_ACKS), _take_some(updates.fails, _MAX_FAILS)
        losses, self.losses = tuple(self.losses), []
        return self._envelope(grants, acks, fails, batches, losses, control, now)

    def _envelope(
        self,
        grants: dict[int, tuple[int, int]],
        acks: dict[int, int],
        fails: dict[int, Failure],
        batches: list[Batch],
        losses: tuple[Loss, ...],
        control: bytes,
        now: float,
    ) -> Envelope:
        self._due = False
        self._numbered += 1
        heading = self._conversation, self._peer, self._numbered - 1
        envelope = Envelope(
            *heading, grants, acks, fails, batches, self._life, losses, self._agreed, control, now
        )
        if self._clock_offset is not None:
            envelope.echoed_at = now + self._clock_offset
        return envelope

    def _new_grants(self) -> dict[int, tuple[int, int]]:
        grants = {}
        for task, inbox in self._inboxes.items():
            before = self._granted.get(task, (0, 0))
            grant = (before[0] if inbox.full else self._arrived[task], inbox.limit)
            if grant != before:
                grants[task] = self._granted[task] = grant
        return grants

    def _take_batches(self) -> list[Batch]:
        batches = []
        room = _DATA_BYTES
        while self.looped.count and room > 0:
            batches.append(self.looped.take_unopened(self.looped.count, room))
            room -= _weight(batches[-1])
        for task, outbox in self._outboxes.items():
            under_way = self._under_way[task]
            while outbox.count and room > 0 and not under_way.full:
                size = min(room, FULL_BYTES - under_way.size)
                # A packed batch may overdraw the count: it would wait no less on this side.
                count = outbox.batches[0].packed_count or under_way.limit - under_way.count
                batches.append(outbox.take_unopened(count, size))
                under_way.put(batches[-1])
                room -= _weight(batches[-1])
        return batches


def _weight(batch: Batch) -> int:
    """nng would silently drop an envelope that many long stream names had made too large."""
    return batch.size + 4 * len(batch.stream)


def _take_some(updates: dict[int, T], most: int) -> dict[int, T]:
    return {root: updates.pop(root) for root in list(islice(updates, most))}
