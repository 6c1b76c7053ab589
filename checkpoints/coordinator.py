"""Decides when to checkpoint, when to commit and when to roll back. No IO.

Work goes on in *attempts*. An attempt begins with a recovery: storage raises the attempt number,
which fences out whatever is left of earlier ones, and returns the last commit. It is bound to the
agents' present lives. When any agent takes a new life, because it has restarted or has lost
something, the attempt is over and another begins.

Within an attempt, one checkpoint runs at a time. Once every agent has written its parts, one row
commits them. The coordinator keeps nothing that it cannot read back from that row.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from squall.checkpoints.event_time import Splits, Watermark
from squall.checkpoints.messages import (
    CommitStored,
    Directive,
    PastCheckpoint,
    Progress,
    Recover,
    Recovered,
    SplitState,
    Status,
    StorageFailed,
    StorageRequest,
    StoreCommit,
    Summary,
    Want,
)
from squall.checkpoints.plan import Plan, Role
from squall.checkpoints.records import EARLIEST, END_OF_TIME, MICROS, Commit
from squall.checkpoints.split_report import lags_of, most_telling
from squall.checkpoints.tags import SplitKey, checkpoint_of, key_of
from squall.stream.backoff import doubling
from squall.stream.timing import NEVER

_FIRST_RETRY_SECS, _LONGEST_RETRY_SECS = 0.1, 5.0
_FORWARDING_SECS = 30.0  # that a job's end waits for one more dead letter to be passed on
_FORWARDING_INTERVAL_SECS = 0.5
_RECENT_CHECKPOINTS = 10


def interval_after(seconds: float) -> float:
    """The time to the next checkpoint, after one that took so long.

    Checkpoints get a twentieth of the time, but results wait no more than half a second for that.
    One takes longer only under load, when most of it is spent on the tuples that were queued.
    """
    return max(min(19 * seconds, 0.5), min(3 * seconds, 10.0))


class Coordinator:
    def __init__(self, plan: Plan, workers: int, epoch: int) -> None:
        self.directive: Directive | None = None
        self.requests: list[StorageRequest] = []  # the owner passes these on, and clears the list
        self.may_run = False  # False while an update is on trial, and could be taken back
        self.wake_at = NEVER
        self._plan, self._workers, self._epoch = plan, workers, epoch
        self._statuses: dict[int, Status] = {}
        self._is_recovering = self._is_committing = False
        self._failures, self._retry_at, self._failure = 0, 0.0, ""
        self._began_at = self._next_at = 0.0  # of the recovery or checkpoint, and of the next one
        self._progress = Progress()
        self._unforwarded, self._forward_until = 0, 0.0
        self._most_unacked = 0, ""  # the bytes of one task at the last checkpoint, and its bolt

    def on_status(self, worker: int, status: Status) -> None:
        self._statuses[worker] = status

    def _lives(self) -> dict[int, int]:
        return {worker: status.life for worker, status in self._statuses.items()}

    def pump(self, now: float, present: int) -> None:
        """`present` is the wall clock in microseconds, which no watermark may pass."""
        self.wake_at, directive = NEVER, self.directive
        if self._is_recovering or self._is_committing or len(self._statuses) < self._workers:
            return
        statuses = self._statuses.values()
        if directive is None or directive.lives != self._lives():
            self._recover(now)
        elif any(each.attempt != directive.attempt or not each.is_restored for each in statuses):
            pass
        elif not directive.is_running:
            if self.may_run:
                self.directive = replace(directive, is_running=True)
                self._next_at = now
                self.pump(now, present)
        elif directive.checkpoint == directive.committed:
            self._begin_if_due(directive, max(each.want for each in statuses), now)
        elif all(each.written == directive.checkpoint for each in statuses):
            summaries = {task: s for each in statuses for task, s in each.summaries.items()}
            self._commit(directive, summaries, now, present)

    def _recover(self, now: float) -> None:
        self.directive = None
        if now < self._retry_at:
            self.wake_at = self._retry_at
            return
        self._is_recovering, self._began_at = True, now
        self.requests.append(Recover(self._epoch, max(s.attempt for s in self._statuses.values())))

    def on_recovered(self, reply: Recovered, now: float) -> None:
        if not self._is_recovering:
            return
        self._is_recovering, self._has_work = False, True  # the first commit stores the layout
        commit = self._next_commit = reply.commit
        names = {component: stored.name for component, stored in commit.layout.items()}
        self._splits = Splits(self._plan)
        self._watermarks = {
            component: Watermark(
                self._plan,
                component,
                commit.watermarks.get(name, EARLIEST),
                commit.split_times.get(name, {}),
                now,
            )
            for component, name in names.items()
            if self._plan.roles[component] is not Role.SOURCE
        }
        self.directive = Directive(
            reply.attempt,
            self._lives(),
            commit.state_id,
            names,
            reply.previous,
            committed=reply.checkpoint,
            checkpoint=reply.checkpoint,
            watermarks={component: each.time for component, each in self._watermarks.items()},
            restored_attempt=commit.attempt,
            copied_from=commit.copied_from,
        )
        self._progress = replace(
            self._progress,
            attempt=reply.attempt,
            checkpoint=reply.checkpoint,
            new_dead_letters=commit.set_aside,
            is_finished=False,
        )
        self.on_dead_letters(reply.dead_letters)

    def on_storage_failed(self, reply: StorageFailed, now: float) -> None:
        if reply.attempt and not (self.directive and self.directive.attempt == reply.attempt):
            return
        self.directive, self._is_recovering, self._is_committing = None, False, False
        self._failures, self._failure = self._failures + 1, reply.text
        self._retry_at = now + doubling(self._failures, _FIRST_RETRY_SECS, _LONGEST_RETRY_SECS)

    def _begin_if_due(self, directive: Directive, want: Want, now: float) -> None:
        due_at = min([each.wake_at for each in self._watermarks.values()], default=NEVER)
        if want is Want.NOW:
            due_at = now
        elif want or self._has_work:
            due_at = self._next_at
        if now < due_at:
            self.wake_at = due_at
            return
        self._began_at = now
        self.directive = replace(directive, checkpoint=directive.committed + 1)

    def _commit(
        self, directive: Directive, summaries: Mapping[int, Summary], now: float, present: int
    ) -> None:
        checkpoint, splits, plan = directive.checkpoint, self._splits, self._plan
        splits.update(checkpoint, summaries, now)
        for component, watermark in self._watermarks.items():
            watermark.advance(checkpoint, summaries, splits, now, present)
            if self._input_has_ended(component, directive, summaries):
                watermark.time, watermark.held_by = END_OF_TIME, ""
        times = {component: each.time for component, each in self._watermarks.items()}
        is_ending = plan.until_done and splits.have_finished(plan.sources)
        is_active = any(each.was_active for each in summaries.values())
        is_busy = any(each.is_busy for each in summaries.values())
        unacked = ((each.unacked_bytes, plan.components[task]) for task, each in summaries.items())
        self._most_unacked = max(unacked, default=(0, ""))
        # A watermark that has moved reaches the next stage only at the next checkpoint.
        self._has_work = times != directive.watermarks or (is_ending and is_active)
        tags = [tag for each in summaries.values() for tag in each.letter_tags]
        origins = {t: splits.origin(key_of(t), checkpoint_of(t, checkpoint)) for t in set(tags)}
        set_aside = self._progress.new_dead_letters + len(tags)
        commit = replace(
            self._commit_record(directive), attempt=directive.attempt, set_aside=set_aside
        )
        forwarders = [t for t, each in summaries.items() if is_ending and each.forwards_letters]
        self.requests.append(
            StoreCommit(directive.attempt, checkpoint, commit, origins, forwarders)
        )
        self._is_committing, self._committed_at = True, present / MICROS
        self._next_directive = replace(
            directive,
            committed=checkpoint,
            watermarks=times,
            split_times=self._least_split_times(),
            is_ending=is_ending,
            caught_up=sorted(plan.sources - splits.sources_behind()),
        )
        listed = [each.split for each in splits.records.values()]
        self._next_progress = replace(
            self._progress,
            checkpoint=checkpoint,
            new_dead_letters=set_aside,
            done=sum(each.done for each in listed),
            total=sum(each.total for each in listed),
            open_windows=sum(each.open_windows for each in summaries.values()),
            watermarks={k: time for k, time in times.items() if EARLIEST < time < END_OF_TIME},
            held_by={k: each.held_by for k, each in self._watermarks.items() if each.held_by},
            splits=most_telling(splits, self._watermarks),
            split_count=len(listed),
            lags=lags_of(splits),
            is_finished=self._progress.is_finished
            or (is_ending and not (is_busy or self._has_work)),
        )
        if not (plan.until_done or is_busy):
            self._forget_finished_splits()

    def _input_has_ended(
        self, component: str, directive: Directive, summaries: Mapping[int, Summary]
    ) -> bool:
        """Stage by stage: what an earlier one emits at its own end must have arrived first."""
        plan = self._plan
        if not plan.until_done or plan.keep_open:
            return False
        upstream = plan.upstream(component)
        tasks = [task for each in upstream | {component} for task in plan.tasks[each]]
        stages = (upstream & self._watermarks.keys()) - plan.topology.downstream(component)
        return (
            self._splits.have_finished(upstream)
            and not any(summaries[task].is_busy for task in tasks)
            and all(directive.watermarks[stage] == END_OF_TIME for stage in stages)
        )

    def _commit_record(self, directive: Directive) -> Commit:
        marks = {directive.names[component]: each for component, each in self._watermarks.items()}
        # The end of the input lasts only where it has closed windows or fired timers for good.
        times = {
            directive.names[component]: each.time
            for component, each in self._watermarks.items()
            if each.is_on_event_time or self._plan.roles[component] is Role.WINDOWS
        }
        split_times = {name: each.split_times(self._splits) for name, each in marks.items()}
        return replace(self._next_commit, watermarks=times, split_times=split_times)

    def _least_split_times(self) -> dict[SplitKey, int]:
        """So that a source with a backlog can read its least advanced split first."""
        found: dict[SplitKey, int] = {}
        for watermark in self._watermarks.values():
            for key, seen in watermark.seen.items():
                record = self._splits.records.get(key)
                if record and record.split.state is SplitState.BEHIND and seen.time != EARLIEST:
                    found[key] = min(seen.time, found.get(key, seen.time))
        return found

    def _forget_finished_splits(self) -> None:
        records = self._splits.records.items()
        finished = {key for key, each in records if each.split.state is SplitState.FINISHED}
        self._splits.forget(finished)
        for watermark in self._watermarks.values():
            for key in finished:
                watermark.seen.pop(key, None)

    def on_commit_stored(self, reply: CommitStored, now: float) -> None:
        if not (self._is_committing and self.directive and self.directive.attempt == reply.attempt):
            return
        seconds, stored = now - self._began_at, self._progress.dead_letters
        # One slow checkpoint shows a stall, such as a paused worker. Only two in a row show load.
        usual = min(seconds, self._progress.checkpoint_secs)
        self._is_committing, self._failures, self._failure = False, 0, ""
        self._next_commit = replace(self._next_commit, dropped=[])
        has_moved = self._next_directive.watermarks != self.directive.watermarks
        self.directive = self._next_directive
        progress = self._next_progress
        latest = PastCheckpoint(progress.checkpoint, self._committed_at, seconds)
        self._progress = replace(
            progress,
            checkpoint_secs=seconds,
            commits=progress.commits + 1,
            commit_secs=progress.commit_secs + seconds,
            recent=(*progress.recent, latest)[-_RECENT_CHECKPOINTS:],
        )
        self.on_dead_letters(stored if reply.dead_letters is None else reply.dead_letters)
        given = self._plan.interval_secs
        self._next_at = now + (interval_after(usual) if given is None else given)
        if self.directive.is_ending:  # a wait then only keeps a job that is stuck from spinning
            self._next_at = now if has_moved else now + seconds
            self._wait_for_forwarding(reply.unforwarded, now)

    def _wait_for_forwarding(self, unforwarded: int, now: float) -> None:
        """A job ends once its dead letters are passed on, or once that has stalled."""
        if unforwarded != self._unforwarded:
            self._unforwarded, self._forward_until = unforwarded, now + _FORWARDING_SECS
        if self._progress.is_finished and unforwarded and now < self._forward_until:
            self._progress = replace(self._progress, is_finished=False)
            self._has_work, self._next_at = True, now + _FORWARDING_INTERVAL_SECS

    def on_dead_letters(self, count: int) -> None:
        """Storage holds that many."""
        self._progress = replace(self._progress, dead_letters=count)
        if self.directive:
            is_paused = bool(self._reason_to_pause())
            self.directive = replace(self.directive, has_letters=count > 0, is_paused=is_paused)

    def _reason_to_pause(self) -> str:
        """Why more input would make what checkpoints store grow past its bound."""
        if (letters := self._progress.dead_letters) >= self._plan.max_dead_letters:
            return (
                f"{letters:,} dead letters are stored. Replay or clear them with "
                "`squall dead-letters`, or raise topology.dead.letters.max."
            )
        size, bolt = self._most_unacked
        if size >= self._plan.max_unacked_bytes:
            return (
                f"a task of [{bolt}] holds {size:,} bytes of tuples that it has not acked. Make it "
                "ack or fail each input, or raise topology.max.unacked.bytes."
            )
        return ""

    @property
    def is_idle(self) -> bool:
        """Whether no checkpoint is in progress or owed."""
        directive = self.directive
        return bool(directive and directive.checkpoint == directive.committed) and not (
            self._has_work and self.may_run
        )

    def progress(self, now: float) -> Progress:
        is_running = self._is_recovering or (self.directive and not self._is_between)
        seconds = now - self._began_at if is_running else 0.0
        return replace(self._progress, problem=self._problem(now), running_secs=seconds)

    @property
    def _is_between(self) -> bool:
        """Whether every task has restored, and no checkpoint is in progress."""
        directive = self.directive
        return bool(
            directive and directive.is_running and directive.checkpoint == directive.committed
        )

    def _problem(self, now: float) -> str:
        directive, seconds = self.directive, now - self._began_at
        if self._failure:
            return self._failure
        if directive is None:
            return ""
        if reason := self._reason_to_pause():
            return f"The sources wait, because {reason}"
        if self._is_between or seconds < self._plan.stall_secs:
            return " ".join(filter(None, (e.complaint(now) for e in self._watermarks.values())))
        what = f"Checkpoint {directive.checkpoint}" if directive.is_running else "The recovery"
        waits = sorted({each.waiting_for for each in self._statuses.values()} - {""})
        if not (waits or self.may_run):
            return ""
        return f"{what} is still waiting for {'; '.join(waits) or 'a worker or the database'}."
