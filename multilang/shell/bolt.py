"""The worker's side of a bolt on Storm's multilang protocol.

Tuples are written ahead, as `Feeder` allows. The protocol has no way to say "I have read this", so
heartbeats are mixed in: the `sync` that answers one shows that the child has consumed everything
before it. An ack shows the same. A child that consumes tuples without acking them is *quiet*: it
batches or is asynchronous, and `ReadAhead` bounds what it may hold.

Acks are collected while the child's output is read, and applied together in `catch_up`.
"""

import re
from functools import lru_cache
from itertools import takewhile

from squall.multilang.backlog import TUPLE_ID
from squall.multilang.feeder import Feeder
from squall.multilang.shell.attempts import Attempts
from squall.multilang.shell.framing import END, Garbled, Message
from squall.multilang.shell.non_finite import PYSTORM_COMPLAINT, REFUSAL, count_finite
from squall.multilang.shell.read_ahead import ReadAhead
from squall.multilang.shell.session import ShellSession
from squall.multilang.task import Task
from squall.stream.anchors import HeldInputs, Receipt, as_id, as_ids
from squall.stream.batch import Batch, Roots
from squall.stream.counters import count_acks
from squall.stream.ledger import Cause, exception_in
from squall.stream.timing import NEVER, SYSTEM, SYSTEM_TASK, TICK_STREAM, tick_values
from squall.stream.topology import DEFAULT_STREAM
from squall.stream.values import describe, encode, excerpt

_HEARTBEAT = b'{"id":"-1","comp":null,"stream":"__heartbeat","task":-1,"tuple":[]}' + END
_MAX_BACKLOG = 2048
_WRITE_BYTES = 512 << 10  # with the overhead in a batch's size, about what a pipe holds
_RAISED = re.compile(r"Python \w+ raised")
_LONGEST_STRIDE, _LONGEST_QUIET_STRIDE = 64, 8  # tuples between heartbeats


@lru_cache(maxsize=4096)
def _template(component: str, stream: str, task: int) -> bytes:
    source = b'"comp":%b,"stream":%b,"task":%d' % (encode(component), encode(stream), task)
    return b'{"id":"%d",' + source.replace(b"%", b"%%") + b',"tuple":%b}' + END


class ShellBoltSession(ShellSession):
    def __init__(self, task: Task, handshake: bytes, now: float) -> None:
        super().__init__(task, handshake, now)
        self._commands |= {"ack": self._on_ack, "fail": self._on_fail}
        self._feeder = Feeder(task, _MAX_BACKLOG, now)
        self._inbox, self._backlog = self._feeder.inbox, self._feeder.backlog
        self._held = HeldInputs(task.exchange.updates, task.id)
        self._acked: dict[str, None] = {}  # ids, whose acks are applied together
        # The last emit, while another that differs only in its values would take the same route.
        self._last_emit: Message | None = None
        self._last_waits = False  # for task ids
        self._last_route: tuple[str, list[str], Roots] = "", [], ()
        self._synced = self._backlog.synced  # its value at the last `catch_up`
        self._read_ahead = ReadAhead(task, self._feeder)
        self._allowance = self._read_ahead.allowance
        self._finished: list[str] = []  # the ids, in the output that is being read
        self._last_finished = "0"
        self._trial: tuple[int, bytes] | None = None  # the first tuple with NaN, and its position
        self._exception = ""  # that the child has just reported, and its next fail is about
        self._sync_is_surplus = False
        self._may_be_dying = False  # so it gets nothing more until a sync proves it alive
        self._last_tick = 0  # its position
        checkpoints = self._feeder.checkpoints
        self._attempts = Attempts(task, checkpoints) if checkpoints else None
        self._route = self._attempts.emit if self._attempts else None

    def receive(self, data: bytes, now: float) -> None:
        super().receive(data, now)
        if not (self.task.is_coalescing and self.is_at_work):
            self.catch_up(now)

    def catch_up(self, now: float) -> None:
        backlog = self._backlog
        synced, self._synced = self._synced, backlog.synced
        self._apply_acks()
        if finished := self._finished:
            self.has_worked |= self._attempts is not None  # retries have pauses of their own
            self._allowance.finish(len(finished), int(min(finished)), synced, len(self._held), now)
            finished.clear()
        self.has_worked |= backlog.synced > synced
        self._feeder.advance(self._position(), now)
        self._read_ahead.note_held(len(self._held))
        self._feeder.limit_inbox(self.ready)
        if self._attempts:
            self._attempts.report_failures(now)
            self.task.flush()

    def _position(self) -> int:
        return max(self._backlog.consumed, self._backlog.synced, int(self._last_finished))

    def _on_emit(self, message: Message) -> None:
        """One input often leads to many alike emits, so only the first is checked in full."""
        if (last := self._last_emit) and type(values := message.get("tuple")) is list:
            last["tuple"] = values
            if message == last:
                stream, anchors, roots = self._last_route
                targets, edges = (self._route or self.task.emit)(stream, values, None, roots)
                if edges:
                    self._held.anchor(anchors, edges)
                if self._last_waits:
                    self._reply(targets)
                return
        anchors = message.get("anchors") or []
        if type(anchors) is not list or (anchors and type(anchors[0]) is not str):
            anchors = as_ids(anchors)
        if self._acked and not self._acked.keys().isdisjoint(anchors):
            self._apply_acks()
        roots = self._held.roots(anchors) if anchors else ()
        if self._attempts:
            self._attempts.expect_emit(self._held.among(dict.fromkeys(anchors)), roots, self._now)
        if edges := self._emit(message, roots):
            self._held.anchor(anchors, edges)
        if not message.get("task"):
            name = message.get("stream")
            self._last_emit, self._last_waits = message, message.get("need_task_ids") is not False
            self._last_route = DEFAULT_STREAM if name is None else name, anchors, roots

    def _on_ack(self, message: Message) -> None:
        tuple_id = message.get("id")
        self._acked[tuple_id if type(tuple_id) is str else as_id(tuple_id)] = self._last_emit = None
        self._exception = ""

    def _apply_acks(self) -> None:
        self._last_emit = None
        if not self._acked:
            return
        acked, self._acked, now = self._acked, {}, self._now
        if held := self._held.among(acked):
            self._finished += held
            self._last_finished = held[-1]
            if self._attempts:
                self._attempts.on_acked(held)
        if self._allowance.forgotten:
            for tuple_id in acked.keys() - held:
                self._finish_late(tuple_id)
        for receipt, count in self._held.ack_all(held).items():
            seconds = now - receipt.time
            count_acks(self.task.counters, receipt.component, receipt.stream, count, seconds)
            self._allowance.took(seconds)

    def _on_fail(self, message: Message) -> None:
        tuple_id = as_id(message.get("id"))
        if self._fail(tuple_id):
            self._finished.append(tuple_id)
            self._last_finished = tuple_id
        else:
            self._finish_late(tuple_id)

    def _finish_late(self, tuple_id: str) -> None:
        """The tuple has timed out, but its ack or fail still shows how far behind the child is."""
        if TUPLE_ID.fullmatch(tuple_id) and int(tuple_id) <= self._allowance.forgotten:
            self._finished.append(tuple_id)

    def _fail(self, tuple_id: str, cause: Cause = Cause.FAILED) -> bool:
        self._apply_acks()
        exception, self._exception = self._exception, ""  # a further fail may be another caller's
        if receipt := self._held.fail(tuple_id, cause, exception):
            self.task.counters["failed", receipt.component, receipt.stream] += 1
            if self._attempts and cause is Cause.FAILED:
                self._attempts.on_failed(tuple_id)
        return receipt is not None

    def _on_log(self, message: Message) -> None:
        super()._on_log(message)
        if self._trial and PYSTORM_COMPLAINT in str(message.get("msg")):  # it may live on
            self._fail_unreadable(*self._trial)

    def _on_error(self, message: Message) -> None:
        super()._on_error(message)
        self._note_error(text := str(message.get("msg")))
        if "json" not in text.lower():  # it has read the tuple, and its own code has raised
            self._trial = None
        # pystorm follows each exception with a sync of its own, often just before it exits.
        self._sync_is_surplus = bool(_RAISED.match(text))
        self._may_be_dying |= self._sync_is_surplus

    def _note_error(self, text: str | None) -> None:
        self._exception = exception_in(text) if text else ""
        if self._attempts:
            self._attempts.on_error(text, self._now)

    def _on_sync(self, message: Message) -> None:
        if self._sync_is_surplus:
            self._sync_is_surplus = False
            return
        self._may_be_dying = False
        self._note_error(None)
        self._backlog.sync()
        if self._trial and self._backlog.synced >= self._trial[0]:
            self.task.reads_nan, self._trial = True, None
        if not self.ready and self.pid is not None:
            self.ready = True
            self._feeder.start_ticks(self._now)
            self.wake_at = self._feeder.tick_at

    def _fail_tuple_of(self, event: Message | Garbled, reason: str) -> None:
        """Fail the inputs that a bad message names, or else all that it may be about."""
        self._apply_acks()
        self._note_error(reason)
        given = event.text if isinstance(event, Garbled) else event.get("anchors")
        if given == []:
            return
        text = (
            given.decode(errors="replace") if isinstance(given, bytes) else describe(given, 1 << 24)
        )
        named = [each for each in re.findall(r"\d+", text) if each in self._held]
        parsed = isinstance(event, dict) and given is not None
        if not (parsed or (named and isinstance(event, Garbled) and event.whole)):
            last = self._position() + self._silent_stretch
            named += takewhile(lambda each: int(each) <= last, self._held.older_than(NEVER))
        for tuple_id in named:
            self._fail(tuple_id)

    def pump(self, now: float, writable: bool) -> None:
        if self.pid is None:
            return
        self._now = now
        backlog, feeder = self._backlog, self._feeder
        feeder.begin_turn(now)
        if not self.ready:
            if not backlog.awaits_sync:
                self._heartbeat()
            return
        if feeder.take_tick(now):
            self._tick(now)
        self.wake_at = feeder.tick_at
        if writable and feeder.has_input:
            self._feed(now)
        is_awaited = self.task.draining or (feeder.checkpoints and feeder.checkpoints.wants_sync)
        if is_awaited and backlog.marked < backlog.sent:
            self._heartbeat()
        feeder.end_turn()

    def _feed(self, now: float) -> None:
        backlog, feeder = self._backlog, self._feeder
        if self._may_be_dying:
            if not backlog.awaits_sync:
                self._heartbeat()
            return
        window, room = feeder.window, _WRITE_BYTES
        while feeder.has_next and room > 0 and len(backlog) < window:
            readable = self._count_readable(window - len(backlog), room)
            if not readable and self.task.reads_nan is None:
                feeder.isolate_next()
            if feeder.needs_empty_backlog and backlog.synced < backlog.sent:
                # Only a sync will do: a child may well ack or fail a tuple and then die of it.
                if backlog.marked < backlog.sent:
                    self._heartbeat()
                return
            count = min(readable or 1, self._read_ahead.room(len(self._held), now))
            if count <= 0:
                self.wake_at = min(self.wake_at, self._read_ahead.retry_at(now))
                return
            batch = feeder.take(count, room, now)
            batch.open()
            room -= batch.size
            if not readable and self.task.reads_nan is False:
                self._refuse(batch, now)
                continue
            self._write(batch, self._stride(window), now)
            self._trial = None if readable else (backlog.sent, batch.payloads[0])
        if len(backlog) >= window and not backlog.awaits_sync:  # the window has shrunk
            self._heartbeat()

    def _count_readable(self, count: int, size: int) -> int:
        """How many of the next tuples need no special care for a NaN or an infinity."""
        if self.task.reads_nan or self.pack:
            return count
        batch = self._inbox.batches[0]
        return count_finite(batch, batch.count_within(count, size))

    def _refuse(self, batch: Batch, now: float) -> None:
        """Fail a tuple that the child cannot read. A heartbeat takes its place."""
        self._hold(batch, now)
        self._heartbeat()
        self._fail_unreadable(self._backlog.sent, batch.payloads[0])

    def _fail_unreadable(self, position: int, payload: bytes) -> None:
        self.task.reads_nan, self._trial = False, None
        self.task.journal.error(reason := f"{REFUSAL}: {excerpt(payload)}")
        self._note_error(reason)
        self._fail(str(position))
        self.catch_up(self._now)

    def _stride(self, window: int) -> int:
        """Tuples between heartbeats. For a quiet child they are the only sign of life."""
        if self._feeder.last_was_alone:
            return 1
        if self._read_ahead.is_quiet:
            return max(1, _LONGEST_QUIET_STRIDE * window // _MAX_BACKLOG)
        return max(1, min(_LONGEST_STRIDE, window // 2))

    def _hold(self, batch: Batch, now: float) -> tuple[range, Receipt]:
        self._expect_answer()
        receipt = Receipt(self.task.components.get(batch.source, SYSTEM), batch.stream, now)
        ids = self._backlog.add(batch.payloads, receipt)
        self._held.hold([f"{each}" for each in ids], batch, receipt)
        return ids, receipt

    def _write(self, batch: Batch, stride: int, now: float) -> None:
        ids, receipt = self._hold(batch, now)
        template = _template(receipt.component, batch.stream, batch.source)
        messages = list(map(template.__mod__, zip(ids, batch.payloads, strict=True)))
        for position in range(max(self._backlog.marked + stride, ids[0]), ids.stop, stride):
            messages[position - ids[0]] += _HEARTBEAT
            self._backlog.mark(position)
        self.outgoing += messages

    def _tick(self, now: float) -> None:
        if self._last_tick > self._backlog.consumed:
            return  # the one before is still waiting
        self._expect_answer()
        payload = encode(tick_values(self.task.settings.tick_secs or 0))
        (self._last_tick,) = self._backlog.add([payload], Receipt(SYSTEM, TICK_STREAM, now))
        self.outgoing.append(
            _template(SYSTEM, TICK_STREAM, SYSTEM_TASK) % (self._last_tick, payload)
        )
        self._heartbeat()

    def _heartbeat(self) -> None:
        self._expect_answer()
        self.outgoing.append(_HEARTBEAT)
        self._backlog.mark(self._backlog.sent)

    def _expect_answer(self) -> None:
        """The hang clock starts when the child is first owed an answer."""
        if not self._backlog and not self._backlog.awaits_sync:
            self.heard_at = self._now

    def pulse(self, now: float) -> None:
        super().pulse(now)
        self._now = now
        backlog = self._backlog
        if self.ready and (backlog.marked < backlog.sent or not backlog.awaits_sync):
            self._heartbeat()
        self._expire(now - self.task.settings.message_timeout)

    def _expire(self, time: float) -> None:
        """Forget inputs that were consumed and never acked. Their trees have timed out by now."""
        overdue = self._held.overdue(time, self.task.settings.timeouts)
        old = [each for each in overdue if int(each) <= self._backlog.consumed]
        self.task.warn_of_unacked(sum(bool(self._held.roots([each])) for each in old))
        for tuple_id in old:
            self._held.fail(tuple_id, Cause.TIMEOUT)
        if self._attempts:
            self._attempts.on_expired(old, time)
            self.task.flush()
        self._allowance.forgotten = max([self._allowance.forgotten, *map(int, old)])

    @property
    def _silent_stretch(self) -> int:
        """How many tuples the child may process without writing anything."""
        is_quiet = self._read_ahead.is_quiet
        return min(_LONGEST_QUIET_STRIDE, self._backlog.quiet_stretch) if is_quiet else 1

    def _silence_allowed(self) -> float:
        return super()._silence_allowed() * self._silent_stretch

    def _awaited(self) -> str | None:
        heartbeat = "a heartbeat" if self._backlog.awaits_sync else None
        return self._feeder.describe_oldest() or heartbeat

    def close(self) -> None:
        super().close()
        self.catch_up(self._now)
        if self._trial and str(self._trial[0]) in self._held and not self.task.is_stopping:
            self._fail_unreadable(*self._trial)
        self._feeder.limit_inbox(False)
        for tuple_id in self._held.older_than(NEVER):
            self._fail(tuple_id, Cause.CRASHED)

    @property
    def drained(self) -> bool:
        return not self._held and self._backlog.synced == self._backlog.sent

    @property
    def backlog_secs(self) -> float:
        return len(self._backlog) * self._backlog.own_pace.cost

    def uncounted_secs(self, now: float) -> float:
        return self._feeder.backlog.uncounted_secs(now)

    @property
    def needs_turns(self) -> bool:
        is_unproven = self._feeder.last_was_alone or self._may_be_dying
        return self._replied or (is_unproven and self._backlog.awaits_sync)

    @property
    def is_at_work(self) -> bool:
        backlog = self._backlog
        left = len(backlog) - len(self._acked) - len(self._finished)
        return left > 0 and backlog.synced == self._synced
