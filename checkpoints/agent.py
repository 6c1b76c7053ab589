"""One worker's side of the checkpoint protocol. No IO.

The agent follows the coordinator's directives, has its tasks restore and cut, and passes their
parts to storage. When a task with state dies, or a message may have been lost, it stops its tasks
at once and takes a new life, which makes the coordinator begin a new attempt.

Each tuple that is sent carries its attempt's number. One from any other attempt is dropped.
"""

import logging
from collections.abc import Callable
from random import getrandbits

import msgspec
from msgspec.structs import replace

from squall.checkpoints import messages as m
from squall.checkpoints.bolts import BoltParticipant
from squall.checkpoints.coordinator import Coordinator
from squall.checkpoints.participant import Participant, Reporter
from squall.checkpoints.plan import Plan
from squall.checkpoints.records import MICROS
from squall.checkpoints.spouts import SpoutParticipant
from squall.stream.batch import Batch
from squall.stream.exchange import Exchange
from squall.stream.timing import NEVER

log = logging.getLogger(__name__)

_COORDINATOR = 0  # the worker that runs it
_REMINDER_SECS = 60.0
_CONTROL: msgspec.msgpack.Decoder[m.Control] = msgspec.msgpack.Decoder(m.Control)


class Agent:
    def __init__(self, plan: Plan, exchange: Exchange, wall_clock: Callable[[], float]) -> None:
        self.plan = plan
        self.participants: dict[int, Participant] = {}
        self.coordinator: Coordinator | None = None
        self.storage_requests: list[m.StorageRequest] = []  # the owner sends and clears these
        self.refusal: str | None = None  # why the stored state does not fit this topology
        self.may_run = True
        self.wake_at = NEVER
        self._exchange, self._wall_clock = exchange, wall_clock
        exchange.checkpoints = self
        self._me = 0
        self._life = getrandbits(60)
        self._has_started = False
        self._directive: m.Directive | None = None  # None between attempts
        self._newest_attempt = self._failed_attempt = self._written = 0
        self._summaries: dict[int, m.Summary] = {}
        self._sent_status: m.Status | None = None
        self._sent_directive: m.Directive | None = None
        self._is_polling = False
        self._reported: tuple[str, float] = "", -NEVER
        self._watermarks: dict[str, tuple[int, float]] = {}  # each with when to say that it waits

    def add_task(self, task: int, reporter: Reporter, max_pending: int | None) -> Participant:
        plan, exchange, component = self.plan, self._exchange, self.plan.components[task]
        if component in plan.sources:
            added: Participant = SpoutParticipant(task, plan, exchange, reporter, max_pending)
        elif plan.topology.component(component).role == "bolt":
            added = BoltParticipant(task, plan, exchange, reporter)
        else:
            added = Participant(task, plan, exchange, reporter)
        added.on_rollback_needed = self.roll_back
        self.participants[task] = added
        return added

    def remove_task(self, task: int) -> None:
        self.roll_back("")
        self.participants.pop(task).on_rollback_needed = lambda reason: None

    def assign(self, workers: int, me: int, epoch: int, plan: Plan | None = None) -> None:
        """`plan` has the tasks of this assignment. Call this before adding those that are new."""
        self.roll_back("the topology has a new assignment")
        self.plan = plan or self.plan
        for each in self.participants.values():
            each.follow_plan(self.plan)
        self._me, self._life, self._has_started = me, self._life + 1, False
        self.coordinator = Coordinator(self.plan, workers, epoch) if me == _COORDINATOR else None

    def roll_back(self, reason: str) -> None:
        if self._directive:
            if reason:
                log.info("Going back to the last checkpoint, because %s", reason)
            self._life += 1
            self._leave_attempt()

    def _leave_attempt(self) -> None:
        self._directive, self._summaries, self._is_polling = None, {}, False
        for each in self.participants.values():
            each.roll_back()
        self._exchange.discard_records()

    # The exchange's calls

    def is_checkpointed(self, spout: int) -> bool:
        return self.plan.components[spout] in self.plan.sources

    def admit(self, batch: Batch) -> list[Batch]:
        target = self.participants.get(batch.target)
        if isinstance(target, BoltParticipant) and batch.attempt == target.attempt:
            return target.admit(batch)
        self._exchange.discard(batch)
        return []

    def on_dropped(self, batch: Batch, reporter: int) -> None:
        if isinstance(bolt := self.participants[reporter], BoltParticipant):
            bolt.on_dropped(batch)

    def on_control(self, worker: int, message: bytes, now: float) -> None:
        self._receive(worker, _CONTROL.decode(message), now)

    def _receive(self, worker: int, message: m.Control, now: float) -> None:
        if isinstance(message, m.Status):
            if self.coordinator:
                self.coordinator.on_status(worker, message)
        elif message.lives.get(self._me) == self._life and worker == _COORDINATOR:
            self._follow(message, now)

    def _follow(self, directive: m.Directive, now: float) -> None:
        before = self._directive
        if directive.attempt > self._newest_attempt:
            self._leave_attempt()
            self._directive, self._newest_attempt = directive, directive.attempt
            self._written = directive.committed
            self.storage_requests.append(
                m.Load(directive, list(self.participants), dict(self.plan.components))
            )
        elif before and directive != before and _position(before) <= _position(directive):
            self._directive = directive
            if directive.committed > before.committed:
                self._summaries = {}
                self.storage_requests.append(m.Fold(directive.attempt))
            for each in list(self.participants.values()):
                if each.attempt:
                    each.follow(directive, now)

    # Storage

    def on_storage(self, reply: m.StorageReply, now: float) -> None:
        directive, coordinator = self._directive, self.coordinator
        if isinstance(reply, m.StorageFailed):
            self._on_storage_failed(reply, now)
        elif isinstance(reply, m.Recovered) and coordinator:
            self.refusal = None
            coordinator.on_recovered(reply, now)
        elif isinstance(reply, m.CommitStored) and coordinator:
            coordinator.on_commit_stored(reply, now)
        elif isinstance(reply, m.Done) or not directive or reply.attempt != directive.attempt:
            pass
        elif isinstance(reply, m.Loaded):
            for task, restored in reply.tasks.items():
                self.participants[task].restore(directive, restored)
        elif isinstance(reply, m.Written):
            self._written = reply.checkpoint
        elif isinstance(reply, m.Polled):
            self._on_polled(reply)

    def _on_storage_failed(self, reply: m.StorageFailed, now: float) -> None:
        if self.coordinator:
            self.coordinator.on_storage_failed(reply, now)
        self.refusal = reply.text if reply.is_refusal else self.refusal
        if reply.attempt in (0, self._newest_attempt):
            # After a rollback elsewhere, the new attempt's fence refuses this worker's requests.
            # So an attempt's failure is news only if the attempt before has failed too.
            is_news = not reply.attempt or 0 < self._failed_attempt == reply.attempt - 1
            self._failed_attempt = reply.attempt
            self.roll_back(reply.text if is_news else "a request to its storage has failed")
            if is_news:
                self._report(reply.text, now)

    def _on_polled(self, reply: m.Polled) -> None:
        self._is_polling = False
        if self.coordinator:
            self.coordinator.on_dead_letters(reply.dead_letters)
        for task, letters in reply.replays.items():
            self.participants[task].replay(letters)
        for task, letters in reply.to_forward.items():
            self.participants[task].child_requests.append(m.Forward(letters))

    def _write_if_all_have_cut(self, directive: m.Directive) -> None:
        saved = {task: each.saved for task, each in self.participants.items() if each.saved}
        if len(saved) < len(self.participants):
            return
        for each in self.participants.values():
            each.saved = None
        self._summaries = {task: each.summary for task, each in saved.items()}
        self.storage_requests.append(
            m.Write(
                directive.attempt,
                directive.checkpoint,
                {task: each.part for task, each in saved.items()},
                [letter for each in saved.values() for letter in each.letters],
                [id_ for each in saved.values() for id_ in each.replayed],
                [id_ for each in saved.values() for id_ in each.forwarded],
            )
        )

    # The worker's calls

    def pump(self, now: float) -> bool:
        """Do all that needs no child, storage or other worker. True if the tasks may have work."""
        before = self._tasks_view()
        while self._step(now):
            pass
        own = self.coordinator.wake_at if self.coordinator else NEVER
        self.wake_at = min([own, *(each.wake_at for each in self.participants.values())])
        return before != self._tasks_view()

    def _tasks_view(self) -> list[object]:
        queues = self._exchange.queues
        return [
            (each.phase, len(each.child_requests), each.restart_reason, queues[task].count)
            for task, each in self.participants.items()
        ]

    def _step(self, now: float) -> bool:
        tasks, delivered = list(self.participants.values()), self._exchange.delivered
        for each in tasks:
            each.pump(now)
        if self._directive and self._directive.checkpoint > self._written:
            self._write_if_all_have_cut(self._directive)
        # A child says at its start whether the topology was right about its role.
        self._has_started = self._has_started or all(each.child_is_ready for each in tasks)
        has_moved = self._has_started and self._send_status(tasks, now)
        if coordinator := self.coordinator:
            coordinator.may_run = self.may_run
            coordinator.pump(now, round(self._wall_clock() * MICROS))
            self.storage_requests += coordinator.requests
            coordinator.requests.clear()
            if coordinator.directive and coordinator.directive != self._sent_directive:
                self._sent_directive, has_moved = coordinator.directive, True
                for link in self._exchange.links.values():
                    link.control = msgspec.msgpack.encode(coordinator.directive)
                self._receive(self._me, coordinator.directive, now)
        return has_moved or delivered != self._exchange.delivered

    def _send_status(self, tasks: list[Participant], now: float) -> bool:
        directive, sent = self._directive, self._sent_status
        status = m.Status(
            self._life,
            self._newest_attempt,
            directive is not None and all(each.is_restored for each in tasks),
            max([each.want for each in tasks], default=m.Want.NOTHING),
            self._written,
            self._summaries if directive and self._written > directive.committed else {},
            sent.waiting_for
            if sent
            else "; ".join(filter(None, {e.describe_wait() for e in tasks})),
        )
        if status == sent:
            return False
        self._sent_status = status
        if self.coordinator:
            self.coordinator.on_status(self._me, status)
        else:
            self._exchange.links[_COORDINATOR].control = msgspec.msgpack.encode(status)
        return True

    def pulse(self, now: float) -> None:
        """Call once a second."""
        self._sent_status = self._sent_directive = None
        for each in self.participants.values():
            each.pulse(now)
        directive = self._directive
        if directive and directive.is_running and directive.has_letters and not self._is_polling:
            self._is_polling = True
            forwarders = [task for task, each in self.participants.items() if each.forwards_letters]
            self.storage_requests.append(m.Poll(directive.attempt, forwarders))
        if progress := self.progress(now):
            self._report(progress.problem, now)
            self._tell_of_waiting_windows(progress, now)

    def _report(self, problem: str, now: float) -> None:
        text, reported_at = self._reported
        if (
            problem
            and self.participants
            and (problem != text or now - reported_at >= _REMINDER_SECS)
        ):
            self._reported = problem, now
            self.participants[min(self.participants)].reporter.error(problem)

    def _tell_of_waiting_windows(self, progress: m.Progress, now: float) -> None:
        for component, split in progress.held_by.items() if progress.open_windows else ():
            watermark = progress.watermarks.get(component, 0)
            before, tell_at = self._watermarks.get(component, (None, NEVER))
            if watermark != before:
                self._watermarks[component] = watermark, now + _REMINDER_SECS
            elif now >= tell_at:
                self._watermarks[component] = watermark, NEVER
                own = [e for e in self.participants.values() if e.component == component]
                (own or list(self.participants.values()))[0].reporter.log(
                    logging.WARNING,
                    f"The windows of [{component}] are waiting for later records from {split}. "
                    "To let the clock close them when no records come, set idle_secs.",
                )

    def progress(self, now: float) -> m.Progress | None:
        if self.coordinator is None:
            return None
        progress = self.coordinator.progress(now)
        return replace(progress, is_finished=progress.is_finished and self.is_settled)

    @property
    def has_restored(self) -> bool:
        return bool(self._directive) and all(e.is_restored for e in self.participants.values())

    @property
    def is_settled(self) -> bool:
        """Whether a drain need wait no longer for this worker's checkpoints."""
        if self.refusal or not self._newest_attempt:  # nothing has been processed
            return True
        is_idle = self.coordinator is None or self.coordinator.is_idle
        return is_idle and all(each.is_settled for each in self.participants.values())


def _position(directive: m.Directive) -> tuple[int, bool, int, int]:
    """An old connection may deliver a directive after a newer one has come."""
    return directive.attempt, directive.is_running, directive.checkpoint, directive.committed
