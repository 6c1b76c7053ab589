"""The worker's side of a spout on Storm's multilang protocol.

The protocol is lock-step: one command, then its sync. Libraries known to handle commands strictly
in turn are sent several ahead, which spares both sides most of their system calls. Others may
leave some commands unanswered, as `SpoutQuirks` learns.
"""

import logging
from collections import deque
from contextlib import suppress
from itertools import takewhile
from math import ceil

from squall.multilang.shell.framing import END, Garbled, Message
from squall.multilang.shell.session import ShellSession
from squall.multilang.shell.spout_quirks import CHECKS, SpoutQuirks
from squall.multilang.task import Task
from squall.stream.errors import BadMessageError
from squall.stream.ledger import Cause, Failure, Verdict
from squall.stream.pace import Pace
from squall.stream.timing import NEVER
from squall.stream.topology import DEFAULT_STREAM
from squall.stream.values import encode, excerpt

_NEXT, _ACTIVATE, _DEACTIVATE = (
    b'{"command":"%b","id":""}' % name + END for name in (b"next", b"activate", b"deactivate")
)
_ACK, _FAIL = (b'{"command":"%b","id":%%b}' % name + END for name in (b"ack", b"fail"))
_MAX_COMMANDS = 512
_MAX_VERDICTS = 1_000_000  # about 200 MB
# The `next` commands outstanding. They are few, because a spout that runs dry often sleeps in each.
_AHEAD_SECS, _MAX_NEXTS = 0.01, 8
_MAX_STREAK = 256  # a spout that has had this many tuples ready in a row is expected to go on
_QUICK_SECS = 0.001  # for one command


class ShellSpoutSession(ShellSession):
    def __init__(self, task: Task, handshake: bytes, now: float, quirks: SpoutQuirks) -> None:
        super().__init__(task, handshake, now)
        self._quirks = quirks
        self._ledger = task.exchange.open_ledger(task.id)
        self._outstanding: deque[bytes] = deque()
        self._nexts = 0  # among the outstanding commands
        self._fails = 0  # likewise
        self._activated = False
        self._streak = 1  # grows with each `next` that has a tuple ready
        self._emits = 0  # since the last sync
        self._emits_per_next = 1
        self._pace = Pace()
        self._next_pace = Pace()  # quick acks must not make a slow `next` look quick
        self._working_since = now
        self._busy_at = now  # when the spout last emitted, or got a verdict
        self._asked_at = now
        self._resume_at = 0.0
        self.check_at = NEVER  # whether it is ever going to answer the outstanding command
        self._check_secs = 0.0
        self._idle_checks = 0
        self._has_read_command = False  # the outstanding one, though maybe not the space after it
        self._started_at = now
        self._has_emitted = self._has_reported = False
        self._told = False  # `_activated` is what the child has been told

    @property
    def _pipelined(self) -> bool:
        override = self.task.settings.pipelined
        return self.ready and (self.is_pystorm if override is None else override)

    @property
    def _always_syncs(self) -> bool:
        """MessagePack counts, because it has nothing like the space that `check` sends."""
        return self.is_pystorm or self.task.settings.pipelined is not None or bool(self.pack)

    def receive(self, data: bytes, now: float) -> None:
        before, nexts = len(self._outstanding), self._nexts
        super().receive(data, now)
        if done := before - len(self._outstanding):
            self._pace.record(done, now - self._working_since)
            self._next_pace.record(nexts - self._nexts, now - self._working_since)
            self._working_since = now
        if self._has_emitted and not self._quirks.takes_activate:
            self._quirks.on_emit_without_activate()

    def _on_error(self, message: Message) -> None:
        super()._on_error(message)
        self._has_reported = True

    def _on_emit(self, message: Message) -> None:
        self._emits += 1
        self._has_emitted = True
        if message.get("id") is None:
            self._emit(message, ())
        elif self.task.settings.tracking:
            message_id = encode(message["id"])
            root = self._ledger.new_root(message_id)
            edges = self._emit(message, (root,))
            self._ledger.open(root, edges, message_id, _stream(message), self._now)
        else:
            self._emit(message, ())
            self._ledger.decide(None, encode(message["id"]), _stream(message), self._now)

    def _fail_tuple_of(self, event: Message | Garbled, reason: str) -> None:
        if isinstance(event, Garbled):
            event = event.without_tuple()
        if event.get("command") == "emit" and event.get("id") is not None:
            with suppress(BadMessageError):  # it may be the id that is bad
                self._ledger.decide(
                    Failure(Cause.FAILED, self.task.id),
                    encode(event["id"]),
                    _stream(event),
                    self._now,
                )

    def _on_sync(self, message: Message) -> None:
        if not self._outstanding:
            self._quirks.on_surplus_sync()
            return
        self.ready = True
        command = self._outstanding.popleft()
        if command is _NEXT:
            self._nexts -= 1
            self.task.note_poll(bool(self._emits), not self._emits, False, self._now)
            if self._emits:
                self._streak = min(self._streak + 1, _MAX_STREAK)
                self._emits_per_next = self._emits
                self._busy_at = self._now
                self._resume_at = 0.0
            else:
                self._streak, self._next_pace = (
                    1,
                    Pace(),
                )  # its next tuples may come far more slowly
                self._resume_at = self.task.next_poll(self._asked_at, self._now - self._busy_at)
        else:
            if self._fails and command.startswith(b'{"command":"fail"'):
                self._fails -= 1
            if self.check_at != NEVER:
                self.check_at = NEVER
                self._quirks.on_answer(_name(command))
        self._emits = 0

    def check(self, has_read_all: bool, now: float) -> None:
        """Call at `check_at`. A child that is still at work does not read, unless asynchronous."""
        self.check_at = now + self._check_secs
        self._idle_checks = self._idle_checks + 1 if has_read_all else 0
        self._has_read_command |= has_read_all
        if self._always_syncs:
            self.check_at = NEVER
        elif self._idle_checks >= CHECKS:
            name = _name(self._outstanding.popleft())
            self.check_at, self._fails, self._emits = NEVER, 0, 0
            self.ready = True
            self._quirks.on_silence(name)
            self.task.journal.log(
                logging.INFO, f"The spout sends no sync for `{name.decode()}`. Not waiting for one."
            )
        elif has_read_all:
            self.heard_at = now
            self.outgoing.append(b" ")  # for it to read; it means nothing before the next message

    def note_death(self, has_read_all: bool, killed: bool = False) -> bool:
        """Return whether `activate` is to blame. One that reports an error knows that command."""
        of_activate = (
            (has_read_all or self._has_read_command)
            and _ACTIVATE in self._outstanding
            and not (killed or self.is_pystorm or self._has_reported)
        )
        self._quirks.on_death(of_activate)
        return of_activate

    def pump(self, now: float, writable: bool) -> None:
        self.wake_at = self.check_at
        if self.pid is None or not writable:
            return
        if self._quirks.unanswered and not self._outstanding:
            self._send_unanswered(now)
        room = (_MAX_COMMANDS if self._pipelined else 1) - len(self._outstanding)
        commands = self._activation() if room > 0 and self._must_switch else []
        if self._ledger.verdicts:
            commands += self._verdicts(room - len(commands), now)
        room -= len(commands)
        nexts = self._ask(room, now) if self._activated and self.task.may_poll and room > 0 else 0
        if commands or nexts:
            if not self._outstanding:
                self.heard_at = self._working_since = now
            self._outstanding += commands + [_NEXT] * nexts
            self.outgoing += [*commands, _NEXT * nexts]
            if commands and not self._always_syncs:
                self._await_sync(commands[0], now)
        self.ready |= not self._outstanding
        self.task.note_ready()

    @property
    def _must_switch(self) -> bool:
        active = self.task.active
        return self._activated != active or (self._told != active and self._quirks.takes_activate)

    def _activation(self) -> list[bytes]:
        self._activated = self.task.active
        if not self._quirks.takes_activate or self._told == self._activated:
            return []
        self._told = self._activated
        return [_ACTIVATE if self._told else _DEACTIVATE]

    def _await_sync(self, command: bytes, now: float) -> None:
        self._has_read_command = False
        if patience := self._quirks.patience(_name(command)):
            self._check_secs, self._idle_checks = patience / CHECKS, 0
            self.wake_at = self.check_at = now + self._check_secs

    def _send_unanswered(self, now: float) -> None:
        """Send the commands that are due, up to the first that the spout would answer."""
        unanswered, verdicts = self._quirks.unanswered, self._ledger.verdicts
        if self._must_switch and (b"activate" if self.task.active else b"deactivate") in unanswered:
            self.outgoing += self._activation()
        if count := sum(1 for _ in takewhile(lambda v: _verdict_name(v) in unanswered, verdicts)):
            self.outgoing += self._verdicts(count, now)
            self._fails = 0

    def _verdicts(self, room: int, now: float) -> list[bytes]:
        commands: list[bytes] = []
        for failure, ids in self.task.take_verdicts(self._ledger, now, room):
            commands += map((_FAIL if failure else _ACK).__mod__, ids)
            self._fails += len(ids) if failure else 0
        # A verdict often gives the spout something to emit.
        self._busy_at, self._resume_at = now, 0.0
        return commands

    def _ask(self, room: int, now: float) -> int:
        """Decide how many `next` commands to send."""
        if now < self._resume_at:
            self.wake_at = self._resume_at
            return 0
        if self.task.blocked:
            self._streak = max(1, self._streak // 2)
            return 0
        wanted = self._next_pace.worth(_AHEAD_SECS, min(self._streak, _MAX_NEXTS))
        if limit := self.task.settings.max_pending:
            # A fail may turn into a replay.
            free = limit - self._ledger.pending - self._fails
            wanted = min(wanted, ceil(free / self._emits_per_next))
        count = max(0, min(room, wanted - self._nexts))
        if count:
            self._nexts += count
            self._asked_at = now
        return count

    def pulse(self, now: float) -> None:
        super().pulse(now)
        self.task.time_out(self._ledger, now)
        self._limit_verdicts()
        if not self._quirks.takes_activate and self.task.flowing:
            self._quirks.on_idle_without_activate(now - self._started_at)

    def _limit_verdicts(self) -> None:
        """A spout that emits in an endless loop never reads them, and holding it would stop it."""
        verdicts = self._ledger.verdicts
        if len(verdicts) > _MAX_VERDICTS:
            fails = [each for each in verdicts if each.failure][-_MAX_VERDICTS // 2 :]
            self.task.journal.error(
                f"Dropped {len(verdicts) - len(fails):,} acks and fails that the spout has not "
                f"read. It must return from {self._awaited()} to get them."
            )
            verdicts.clear()
            verdicts.extend(fails)

    def _awaited(self) -> str | None:
        return excerpt(self._outstanding[0].removesuffix(END)) if self._outstanding else None

    def close(self) -> None:
        super().close()
        self.task.exchange.close_ledger(self.task.id, self._ledger)

    @property
    def drained(self) -> bool:
        is_waiting = self.task.drains_trees and self._ledger.pending
        return not (self._activated or self._outstanding or is_waiting)

    @property
    def backlog_secs(self) -> float:
        """The work waits on our side: a quick spout will likely go on emitting."""
        is_quick = self._outstanding and self._pace.cost < _QUICK_SECS
        return self._streak * self._pace.cost if is_quick else 0.0

    @property
    def needs_turns(self) -> bool:
        return self._replied or bool(self._outstanding)

    @property
    def is_at_work(self) -> bool:
        return len(self._outstanding) > (_MAX_NEXTS // 2 if self._pipelined else 0)


def _name(command: bytes) -> bytes:
    return command.split(b'"', 4)[3]


def _verdict_name(verdict: Verdict) -> bytes:
    return b"fail" if verdict.failure else b"ack"


def _stream(emit: Message) -> str:
    stream = emit.get("stream")
    return stream if isinstance(stream, str) and stream.isprintable() else DEFAULT_STREAM
