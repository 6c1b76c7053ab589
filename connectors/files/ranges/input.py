"""`FileSpout` for data files. Its rules:

- A file has as many stripes as the spout had tasks when it was found, and each stripe is a split.
  A stripe is in the file's own order and all advance together, so few windows are open at once.
- The tasks do not talk to each other. Each lists all the files, and works out its own stripes.
- A step is emitted whole, so a position is always between two steps.
- A task that follows files lists them at each checkpoint, and reads only what it had found by the
  last one. So by the time that a record counts, every task holds event time back for its file.
- A job that ends reads each file up to the size that it had when the job began.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import inf
from typing import Any

import msgspec
from msgspec.structs import replace

from squall.checkpoints.messages import Split, SplitState
from squall.cluster.settings.masking import redact
from squall.connectors.files.input import Input
from squall.connectors.files.options import FileOptions
from squall.connectors.files.ranges.listing import Entry, Lister, StoreError
from squall.connectors.files.ranges.position import RANGE_BYTES, Position
from squall.connectors.files.ranges.readers import ChangedError, Step, UnfinishedError
from squall.connectors.files.ranges.stripe import Stripe
from squall.connectors.formats.compression import UNREADABLE
from squall.connectors.formats.lines import UnreadableError
from squall.connectors.source import RecordSpout
from squall.stream.values import stable_hash

KEY = "ranges"  # of the job and the task count, in each snapshot
_STEPS = 64  # in one call, if they find no record
_MAX_OPEN = 32
_MAX_GONE = 10_000  # files that are remembered, in case they come back
_SETTLE_SECS = 5.0  # a file that has not changed for this long is taken to be complete
_REMOTE_POLL_SECS = 2.0
_UNLISTED = "the files that are not yet listed"


class RangeInput(Input):
    def __init__(self, spout: RecordSpout[FileOptions]) -> None:
        super().__init__(spout)
        self._lister = Lister(self.options.globs, self.options.storage)
        least = _REMOTE_POLL_SECS if self._lister.is_remote else 0.0
        self._poll_secs = max(self.options.poll_secs, least)
        self._waits_for_others = self.tasks > 1 and self.job is None
        secs = self.options.last_line_secs
        self._settle_secs = _SETTLE_SECS if secs is None else secs
        self._open: dict[Stripe, None] = {}  # the most recently used is last

    def close(self) -> None:
        for stripe in self._open:
            stripe.close()
        self._open = {}

    def __iter__(self) -> Iterator[Stripe]:
        return (stripe for stripes in self._files.values() for stripe in stripes)

    # Checkpoints

    def restore(self, positions: Mapping[str, Any]) -> None:
        self.close()
        job, tasks = positions.get(KEY, (None, self.tasks))
        is_same = tasks == self.tasks
        by_path = defaultdict(list)
        for task in [self.index] if is_same else range(tasks):
            for each in msgspec.convert(positions.get(f"stripes {task}", []), list[Position]):
                by_path[each.path].append(each)
        self._files = {
            path: self._stripes(stored if is_same else self._share(stored))
            for path, stored in by_path.items()
        }
        self._is_bounded = self.job is not None and job == self.job
        for stripe in () if self._is_bounded else self:
            stripe.position.end = 0
            stripe.position.problem = "" if self.job else stripe.position.problem
        self._queue: deque[tuple[Stripe, bool]] | None = None
        self._times: Mapping[str, int] = {}  # by which the queue is ordered
        # The stripes that have emitted since the last snapshot, and between the last two.
        self._active: set[Stripe] = set()
        self._were_active: set[Stripe] = set()
        self._is_listed, self._outage, self._resume_at = False, "", 0.0
        self._scan(self.context.clock())

    def _share(self, known: list[Position]) -> list[Position]:
        """This task's stripes of a file. Those that no task has stored have not been begun."""
        blank = replace(known[0], number=-1)
        blank.rewind()
        blank.end, stored = known[0].end, {each.number: each for each in known}
        numbers = range((self.index - blank.first_task) % self.tasks, blank.stripes, self.tasks)
        return [stored.get(each) or replace(blank, number=each) for each in numbers] or [blank]

    def _stripes(self, positions: list[Position]) -> list[Stripe]:
        return [Stripe(each, self._lister, self.options) for each in positions]

    def snapshot(self) -> dict[str, Any]:
        if self._waits_for_others:
            self._scan(self.context.clock())
            self._set_ends()
        self._active, self._were_active = set(), self._active
        return {
            KEY: [self.job if self._is_bounded else None, self.tasks],
            f"stripes {self.index}": msgspec.to_builtins([each.position for each in self]),
        }

    def splits(self) -> list[Split]:
        """A stripe that has been read is finished, even if its file may yet grow."""
        found = [] if self._is_listed else [Split(_UNLISTED, SplitState.BEHIND)]
        now, recent = self.context.clock(), self._active | self._were_active
        for stripe in self:
            position, entry = stripe.position, stripe.entry
            if self.job:
                is_behind = self._is_due(stripe, now)
            else:
                is_readable = entry and entry != stripe.failed_on
                is_behind = bool(entry and is_readable and stripe.has_unread(entry.size))
            total = position.end // position.stripes if self.job and position.number >= 0 else 0
            if is_behind or stripe in recent or total:
                state = SplitState.BEHIND if is_behind else SplitState.FINISHED
                done = min(total, stripe.bytes_done // position.stripes) if is_behind else total
                is_table = position.format == "parquet"
                place = f"row {position.offset + 1:,}" if is_table else f"line {position.line:,}"
                lag = stripe.lag if is_behind else 0
                found.append(Split(stripe.split_name, state, place, done, total, lag, "bytes"))
        return found

    # Finding files

    def _scan(self, now: float) -> None:
        try:
            listing = self._lister.list()
        except StoreError as error:
            self._on_outage(error, now)
        else:
            self._is_listed = True
            self._follow_renames(listing)
            self._update(listing, now)
            self.warn_if_empty(bool(listing))
            if not (self._waits_for_others or self._is_bounded):
                self._set_ends()
                self._is_bounded = self.job is not None
            lag = sum(each.lag for each in self)
            files = sum(bool(each.entry) and not each.position.number for each in self)
            self.report({"files": files, "lag_bytes": lag})
        self._queue = None
        # However many files there are, scanning takes at most a tenth of the time.
        self._scan_at = now + max(self._poll_secs, 10 * (self.context.clock() - now))

    def _set_ends(self) -> None:
        for stripe in self:
            entry, is_known = stripe.entry, stripe.is_examined
            if entry and not (is_known and entry.size == stripe.position.read_size):
                stripe.position.end = entry.size

    def _follow_renames(self, listing: Mapping[str, Entry]) -> None:
        by_inode, moved = {each.inode: each for each in listing.values() if each.inode}, {}
        for path, (first, *_) in list(self._files.items()):
            entry = by_inode.get(first.position.inode)
            with suppress(OSError):
                is_elsewhere = entry and entry.path != path and not first.position.gone_at
                if entry and is_elsewhere and first.has_begun_as(entry):
                    moved[entry.path] = self._files.pop(path)
        for path, stripes in moved.items():
            for stripe in self._files.get(path, ()):
                self._on_gone(stripe)
            for stripe in stripes:
                stripe.rename(path)
            self.context.request_checkpoint()
        self._files |= moved

    def _update(self, listing: Mapping[str, Entry], now: float) -> None:
        for path in () if self._is_bounded else listing.keys() - self._files.keys():
            found = Position(path, stable_hash([path]), -1, self.tasks)
            self._files[path] = self._stripes(self._share([found]))
        for stripe in self:
            entry = listing.get(stripe.position.path)
            if entry is None:
                self._on_gone(stripe)
            elif entry != stripe.entry:
                if not stripe.entry or entry[:4] != stripe.entry[:4]:
                    stripe.changed_at = now - max(0.0, time.time() - entry.mtime)
                stripe.entry = entry
                self.context.request_checkpoint()
                if entry.inode:  # a remote file is examined when it is read, since that is slow
                    self._try(stripe, now, reads=False)
        gone = [(e[0].position.gone_at, path) for path, e in self._files.items() if not e[0].entry]
        for _, path in sorted(gone)[:-_MAX_GONE]:
            del self._files[path]

    def _on_gone(self, stripe: Stripe) -> None:
        position, size = stripe.position, stripe.entry.size if stripe.entry else 0
        if not position.gone_at:
            if stripe.has_unread(position.end if self.job else size or position.size):
                self._report(stripe, "it has been deleted or moved away")
            position.gone_at, stripe.entry = time.time(), None
            stripe.close()

    def _examine(self, stripe: Stripe) -> None:
        position, end = stripe.position, stripe.position.end
        size = min(end, position.size) if self.job else position.size
        was_unread, line, was_gone = stripe.has_unread(size), position.line, position.gone_at
        if stripe.examine():
            return
        text = f"{position.path} has been replaced or rewritten"
        if was_unread and not was_gone and not stripe.failed_on:
            self.on_loss(position.path, f"Records are lost: {text}, and was read to line {line:,}.")
        elif not position.number:
            self.spout.log(f"{text}, so it is read from its start", "warn")
        stripe.failed_on = stripe.waited_for = None
        if not was_unread and stripe.entry and not stripe.entry.inode:
            position.end = end

    # Reading

    def _is_final(self, stripe: Stripe, now: float) -> bool:
        """Whether the file is taken to be complete, so that its last line needs no line end."""
        return self.is_last_run or now - stripe.changed_at >= self._settle_secs

    def _is_due(self, stripe: Stripe, now: float) -> bool:
        entry, end = stripe.entry, stripe.position.end
        if entry is None or entry == stripe.failed_on:
            return False
        if stripe.waited_for == (end, self._is_final(stripe, now)):
            return False
        return stripe.has_unread(end) if stripe.is_examined else not entry.inode

    def _next(self, now: float) -> Stripe | None:
        """The oldest file first. With windows, the stripe whose event time is furthest behind."""
        if self._queue is None or self._times is not self.context.split_times:
            self._times = times = self.context.split_times
            due = [each for each in self if self._is_due(each, now)]
            due.sort(key=lambda each: (each.entry and each.entry.mtime, each.position.path))
            untimed = [each for each in due if times and each.split_name not in times]
            due.sort(key=lambda each: times.get(each.split_name, inf))
            self._queue = deque([(each, True) for each in untimed] + [(e, False) for e in due])
        while self._queue and not self._is_due(self._queue[0][0], now):
            self._queue.popleft()
        return self._queue[0][0] if self._queue else None

    def next_tuple(self) -> None:
        if (now := self.context.clock()) < self._resume_at:
            return
        if now >= self._scan_at:
            self._scan(now)
        for _ in range(_STEPS):
            if now < self._resume_at or not (stripe := self._next(now)):
                return
            self.context.request_checkpoint()
            step = self._try(stripe, now, reads=True)
            if step and step != Step():
                if self._queue and self._queue[0] == (stripe, True):  # one step shows its time
                    self._queue.popleft()
                self._emit(stripe, step)
                return

    def _try(self, stripe: Stripe, now: float, reads: bool) -> Step | None:
        """Examine the stripe's file if that has changed, and read a step of it."""
        position, is_final = stripe.position, self._is_final(stripe, now)
        try:
            if not stripe.is_examined or position.gone_at:
                self._examine(stripe)
            if not (reads and stripe.has_unread(position.end)):
                return None
            self._keep_open(stripe)
            most = self.spout.most_records(RANGE_BYTES)  # no range has more
            step, self._outage = stripe.step(is_final, self.spout.takes_tables, most), ""
            if step and stripe.has_unread(position.end):
                return step
            position.read_size = position.end
            stripe.close()
            return step
        except StoreError as error:
            self._on_outage(error, now)
        except (ChangedError, FileNotFoundError):  # the next scan finds out what has happened
            position.stamp, stripe.entry = "", stripe.entry and stripe.entry._replace(ctime=-1)
            self._scan_at, self._resume_at = now, now + self._poll_secs
        except UnfinishedError:
            stripe.waited_for = position.end, is_final
            position.read_size = position.end if is_final else position.read_size
        except (EOFError, UnreadableError, *UNREADABLE) as error:
            if isinstance(error, EOFError) and not is_final:
                stripe.waited_for = position.end, is_final
            else:
                stripe.failed_on = stripe.entry
                if stripe.entry and 0 <= position.number * RANGE_BYTES < stripe.entry.size:
                    self._report(stripe, str(error).rstrip("."))
        stripe.close()
        return None

    def _keep_open(self, stripe: Stripe) -> None:
        self._open.pop(stripe, None)
        self._open[stripe] = None
        if len(self._open) > _MAX_OPEN:
            (oldest := next(iter(self._open))).close()
            del self._open[oldest]

    def _emit(self, stripe: Stripe, step: Step) -> None:
        position = stripe.position
        self._active.add(stripe)
        self.spout.set_split(stripe.split_name)
        self.spout.origin = step.origin
        self.set_aside(step.bad, position.path, "row" if position.format == "parquet" else "line")
        if step.table is not None:
            self.spout.emit_table(step.table)
        elif step.records:
            self.spout.emit_records(step.records)

    def _report(self, stripe: Stripe, problem: str) -> None:
        position, is_table = stripe.position, stripe.position.format == "parquet"
        place = f"row {position.offset + 1:,}" if is_table else f"line {position.line:,}"
        start = f" from {place} on" if position.offset else ""
        text = f"Cannot read {position.path}{start}: {problem}."
        if text == position.problem:
            self.context.error(text)
        else:
            self.on_loss(position.path, text)
        position.problem = text

    def _on_outage(self, error: StoreError, now: float) -> None:
        text = redact(f"Waiting for {', '.join(self.options.globs)}: {error}")
        if text != self._outage:
            self.context.error(text)
        self._outage, self._resume_at = text, now + self._poll_secs
