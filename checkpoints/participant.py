"""One task's side of the checkpoint protocol, kept by its worker. It outlasts the task's child.

All of a task's output passes through `send`. At a checkpoint the task *cuts*: it saves what it
must, and sends a barrier to every task downstream. What it emits after that waits here until the
checkpoint is committed. So no tuple that follows a barrier can reach a task before that task's own
cut, and no receiver has to hold anything back. DRPC requests never wait.

A barrier carries the number of tuples that went before it. So a lost message cannot go unnoticed
into a commit, whatever the link between two workers believes.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

from squall.checkpoints.messages import (
    Barrier,
    ChildRequest,
    Committed,
    Cut,
    Directive,
    Replay,
    Restore,
    Restored,
    Summary,
    Want,
)
from squall.checkpoints.plan import Plan, Role
from squall.checkpoints.records import EARLIEST, DeadLetter, Part
from squall.checkpoints.tags import split_off_requests, task_of
from squall.stream.batch import OVERFLOW_BYTES, Batch
from squall.stream.coordination import REPORT_STREAM
from squall.stream.exchange import Exchange
from squall.stream.timing import NEVER

BARRIER_STREAM = "__barrier"


class Phase(IntEnum):
    STOPPED = 0  # rolled back, and waiting for its stored part
    RESTORING = 1
    RESTORED = 2  # waiting for the other tasks
    RUNNING = 3
    ALIGNING = 4  # waiting for the barriers from upstream, and for the tuples before them
    CUTTING = 5  # waiting for its child
    CUT = 6  # waiting for the commit


class Reporter(Protocol):
    def log(self, level: int, text: str) -> None: ...

    def error(self, text: str) -> None: ...


class Saved(NamedTuple):
    """All that one task adds to a checkpoint."""

    part: Part
    summary: Summary
    letters: list[DeadLetter]
    replayed: list[int]
    forwarded: list[int]


class Participant:
    """Used as it is for a DRPC spout, which only passes barriers on."""

    def __init__(self, task: int, plan: Plan, exchange: Exchange, reporter: Reporter) -> None:
        self.task, self.component = task, plan.components[task]
        self.role = plan.roles[self.component]
        self.reporter = reporter
        self.phase = Phase.STOPPED
        self.want = Want.NOTHING
        self.saved: Saved | None = None  # from its cut until the agent takes it
        self.wake_at = NEVER
        self.on_rollback_needed: Callable[[str], None] = lambda reason: None
        self.is_blocked: Callable[[], bool] = lambda: False  # by a full queue downstream
        # The task's session reads and sets these.
        self.child_is_ready = False
        self.child_requests: deque[ChildRequest] = deque()
        self.restart_reason: str | None = None  # why its child should be restarted now
        self.forwards_letters = False
        self.is_draining = False
        self._plan, self._exchange = plan, exchange
        self._sends_requests = self.component in plan.request_carriers
        # A spout that cannot rewind has had no `fail` for it, and so will not emit it again.
        self._keeps_output_at_rollback = self.component in plan.sources and not self.role.takes_part
        self._directive: Directive | None = None
        self._restored: Restored | None = None
        self._child_has_state = self._child_is_restoring = False
        self._has_output = False  # it is a sink, and its last cut holds output
        self._gate: list[Batch] = []
        self._gate_size = 0
        self._checkpoint = 0  # the last that it has begun
        self._sent: Counter[int] = Counter()  # tuples in this attempt, by target
        self._letters: list[DeadLetter] = []
        self._to_replay: list[DeadLetter] = []
        self._replayed: list[int] = []  # since the last cut

    @property
    def attempt(self) -> int:
        return self._directive.attempt if self._directive else 0

    @property
    def is_restored(self) -> bool:
        return self.phase >= Phase.RESTORED and not self._child_is_restoring

    @property
    def is_overflowing(self) -> bool:
        """A child that is restoring must be read to the end, or the gate would never open."""
        return self._gate_size >= OVERFLOW_BYTES and not self._child_is_restoring

    @property
    def is_settled(self) -> bool:
        """Whether all that it has done is committed."""
        is_owing = self._has_output and self._ends_output
        return self.phase is Phase.RUNNING and not (self.want or self.child_requests or is_owing)

    @property
    def _ends_output(self) -> bool:
        is_ending = self._directive is not None and self._directive.is_ending
        return self.role is Role.SINK and (self.is_draining or is_ending)

    def describe_wait(self) -> str:
        """What keeps it from restoring or cutting, if that is not another task."""
        return f"[{self.component}]" if self.phase in (Phase.RESTORING, Phase.CUTTING) else ""

    def request_checkpoint(self, want: Want = Want.SOON) -> None:
        if self.phase >= Phase.RESTORED:
            self.want = max(self.want, want)

    def add_letters(self, letters: list[DeadLetter]) -> None:
        if self.phase >= Phase.RESTORED and letters:
            for each in letters:
                if not each.component:
                    each.component, each.task = self.component, self._plan.index_of(self.task)
            self._letters += letters
            self.request_checkpoint()
            cause = letters[0].reason.partition("\n")[0]
            self.reporter.error(
                f"Set {len(letters):,} tuple(s) aside, which `squall dead-letters` shows: {cause}"
            )

    def replay(self, letters: list[DeadLetter]) -> None:
        self._to_replay += letters

    def _give_again(self, letters: list[DeadLetter]) -> None:
        self.child_requests.append(Replay(letters))

    # Output

    def send(self, batches: list[Batch]) -> None:
        for batch in self._send_requests(batches) if self._sends_requests else batches:
            if Phase.RUNNING <= self.phase < Phase.CUT:
                self._release(batch)
            elif self.phase >= Phase.RESTORED or self._keeps_output_at_rollback:
                self._gate.append(batch)
                self._gate_size += batch.size
                self.request_checkpoint()

    def _send_requests(self, batches: list[Batch]) -> Iterator[Batch]:
        """Deliver the requests at once, and yield the other tuples."""
        for batch in batches:
            for are_requests, part in split_off_requests(batch):
                if are_requests or part.stream == REPORT_STREAM:
                    self._exchange.deliver([part])
                else:
                    yield part

    def _release(self, batch: Batch) -> None:
        batch.attempt = self.attempt
        self.want = self.want or Want.SOON
        self._sent[batch.target] += batch.count
        self._exchange.deliver([batch])

    def _take_gate(self) -> list[Batch]:
        batches, self._gate, self._gate_size = self._gate, [], 0
        return batches

    # The agent's calls

    def follow_plan(self, plan: Plan) -> None:
        """Between two attempts, other components may get a new number of tasks."""
        self._plan, self._gate = plan, self._exchange.retired.updated(self._gate)

    def roll_back(self) -> None:
        self.phase, self.want, self.saved = Phase.STOPPED, Want.NOTHING, None
        self._directive = self._restored = None
        self._letters, self._to_replay, self._replayed = [], [], []
        self._sent.clear()
        self.child_requests.clear()
        if not self._keeps_output_at_rollback:
            self._take_gate()

    def restore(self, directive: Directive, restored: Restored) -> None:
        self.phase, self._directive, self._restored = Phase.RESTORING, directive, restored
        self._child_is_restoring = False

    def follow(self, directive: Directive, now: float) -> None:
        """A later directive of the same attempt."""
        self._directive = directive
        is_committed = self.phase is Phase.CUT and directive.committed >= self._checkpoint
        if is_committed:
            self._on_commit(directive)
        if is_committed or (self.phase is Phase.RESTORED and directive.is_running):
            self.phase = Phase.RUNNING
            self.send(self._take_gate())
        if self.phase is Phase.RUNNING and directive.checkpoint > directive.committed:
            self.phase, self._checkpoint = Phase.ALIGNING, directive.checkpoint

    def _on_commit(self, directive: Directive) -> None:
        if self.role.takes_part:
            watermark = directive.watermarks.get(self.component, EARLIEST)
            own = {k: t for k, t in directive.split_times.items() if task_of(k) == self.task}
            self.child_requests.append(
                Committed(
                    self._checkpoint, watermark, own, directive.watermarks, directive.caught_up
                )
            )

    def pump(self, now: float) -> None:
        if self._to_replay and self.phase is Phase.RUNNING:
            letters, self._to_replay = self._to_replay, []
            self._give_again(letters)
            self._replayed += [each.id for each in letters]
            self.request_checkpoint()
        if self.phase is Phase.RESTORING:
            self._keep_restoring(now)
        elif self.phase is Phase.ALIGNING and self._is_aligned():
            self.phase = Phase.CUTTING
            self._begin_cut(now)
        elif self.phase is Phase.RUNNING and self._has_output and self._ends_output:
            self.request_checkpoint()

    def pulse(self, now: float) -> None:
        """Called once a second."""

    def _keep_restoring(self, now: float) -> None:
        directive, restored = self._directive, self._restored
        assert directive and restored
        if not self.role.takes_part:
            self._finish_restoring(now)
        elif self.child_is_ready and not self._child_is_restoring:
            self._child_has_state = self._child_is_restoring = True
            name = directive.names[self.component]
            watermark = directive.watermarks.get(self.component, EARLIEST)
            position = directive.attempt, directive.committed, directive.state_id
            rest = watermark, directive.restored_attempt, directive.watermarks
            restore = Restore(*position, name, restored.snapshots, *rest, directive.copied_from)
            self.child_requests.append(restore)

    def _finish_restoring(self, now: float) -> None:
        assert self._restored
        self.phase = Phase.RESTORED
        self.add_letters(self._restored.letters)
        self._restored = None

    def _is_aligned(self) -> bool:
        return True

    def _begin_cut(self, now: float) -> None:
        if self.role.takes_part:
            self.child_requests.append(Barrier(self._checkpoint, self._ends_output))
        else:
            self._cut(Cut(), now)

    def _cut(self, cut: Cut, now: float) -> None:
        self._has_output = self.role is Role.SINK and bool(cut.snapshot)
        summary = Summary(
            was_active=bool(self.want or cut.changes or self._has_output),
            splits=cut.splits or {},
            timing=cut.timing,
            recent_times=cut.recent_times,
            greatest_times=cut.greatest_times,
            open_windows=cut.open_windows,
            letter_tags=[each.tag for each in self._letters],
            forwards_letters=self.forwards_letters,
        )
        letters, self._letters = self._letters, []
        self.phase, self.want = Phase.CUT, Want.NOTHING
        part, replayed, self._replayed = Part(cut.snapshot, cut.changes), self._replayed, []
        self._save(Saved(part, summary, letters, replayed, cut.forwarded), now)
        for receiver in sorted(self._plan.receivers(self.component)):
            is_loop = (self.component, receiver) in self._plan.loops
            for target in self._plan.tasks[receiver]:
                barrier = Batch(self.task, target, BARRIER_STREAM, [b"%d" % self._sent[target]])
                barrier.attempt, barrier.looped = self.attempt, is_loop
                barrier.measure()
                self._exchange.deliver([barrier])

    def _save(self, saved: Saved, now: float) -> None:
        self.saved = saved

    # The session's calls

    def on_new_attempt(self, attempt: int, now: float) -> None:
        """Whatever the child writes from here on belongs to that attempt."""
        if self.phase is Phase.RESTORING and attempt == self.attempt:
            self._finish_restoring(now)

    def on_restored(self, attempt: int) -> None:
        if attempt == self.attempt:
            self._child_is_restoring = False

    def on_splits_listed(self) -> None:
        """Only a spout has splits."""

    def on_cut(self, cut: Cut, now: float) -> None:
        if cut.splits is not None:
            self.on_splits_listed()
        if self.phase is Phase.CUTTING:
            self._cut(cut, now)

    def on_child_exit(self, cause: str, now: float, is_deliberate: bool = False) -> None:
        """`is_deliberate`: it has reported a problem that is no input's fault."""
        self.child_is_ready, self.restart_reason = False, None
        self.child_requests.clear()
        had_state, self._child_has_state = self._child_has_state, False
        if had_state:
            self.on_rollback_needed(f"task {self.task} of [{self.component}] has restarted")
