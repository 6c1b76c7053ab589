"""Watermarks, worked out at each checkpoint from what the tasks have seen.

At a checkpoint, every record that a source has read has reached the windows, unless some bolt still
holds it. So a time that a window has seen from a split shows how far that split has come, once no
earlier record of that split is held. A component's watermark is the least such time over its
splits, less its lag. These rules say which splits count:

- A split that is behind always counts, and stops time if nothing has come of it yet.
- A finished split does not count. A source that has yet to list its first split stops time.
- A split that is caught up stops counting while all its records are filtered out, or when the
  other splits of its source have flowed for a while without it. So a source that pauses as a whole
  holds time back, unless the component sets `idle_secs`.
- An earlier stage on event time counts by what it says of its future results.
- If nothing counts, nothing is left to wait for, and the greatest time of any split is taken.

A split's time is the second greatest of its latest records. Any time that a split has reached
would be safe, and this choice keeps one record with a wrong time from closing windows early. But
parallel bolts reorder records, so the latest to arrive need not be the last of their split. So once
a split is caught up, the second greatest of all its records in its last checkpoint counts too.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from squall.checkpoints.messages import Split, SplitState, Summary, Timing
from squall.checkpoints.plan import Plan, Role
from squall.checkpoints.records import EARLIEST, MICROS
from squall.checkpoints.tags import UNKNOWN_SPLIT, SplitKey, split_key, task_of
from squall.stream.timing import NEVER

QUIET_SECS = 15.0
_LONG_WAIT_SECS = 60.0
_LATEST = "\0"  # after a split's name, in what is stored, for its time that is not confirmed
_POSITIONS_KEPT = 256
_FINISHED = ""  # stored in place of a source, for all splits that have finished


@dataclass
class SplitRecord:
    source: str  # the component
    split: Split
    flow_mark: float  # its source's flowing time when it last emitted
    is_listed: bool = True  # False for one that stands for a sender's tuples without a tag
    emitted_at: float = -NEVER
    positions: deque[tuple[int, str]] = field(default_factory=lambda: deque(maxlen=_POSITIONS_KEPT))

    @property
    def label(self) -> str:
        return f"{self.split.name} of [{self.source}]"


class Splits:
    """What is known of every source's splits."""

    def __init__(self, plan: Plan) -> None:
        self.records: dict[SplitKey, SplitRecord] = {}
        self._plan = plan
        # For each source, for how long it has been flowing, and when it last did.
        self._flow: dict[str, tuple[float, float]] = {}

    def update(self, checkpoint: int, summaries: Mapping[int, Summary], now: float) -> None:
        for task, summary in summaries.items():
            for number, split in summary.splits.items():
                record = self._record(split_key(task, number), split)
                record.split, record.is_listed = split, True
                record.positions.append((checkpoint, split.position))
        for summary in summaries.values():
            for key in summary.emitted:
                self._note_emit(self._record(key), now)
        for summary in summaries.values():
            for key in summary.recent_times.keys() - {UNKNOWN_SPLIT}:
                if not (record := self._record(key)).is_listed:
                    self._note_emit(record, now)

    def _record(self, key: SplitKey, split: Split | None = None) -> SplitRecord:
        if key not in self.records:
            source, task = self._plan.components[task_of(key)], task_of(key)
            unlisted = Split(f"task {self._plan.index_of(task)}")
            flow = self._flow.get(source, (0.0, 0.0))[0]
            self.records[key] = SplitRecord(source, split or unlisted, flow, split is not None)
        return self.records[key]

    def _note_emit(self, record: SplitRecord, now: float) -> None:
        """A pause of the whole source counts for little, so it makes none of its splits quiet."""
        flow, last = self._flow.get(record.source, (0.0, now))
        record.flow_mark, record.emitted_at = flow + min(now - last, QUIET_SECS / 3), now
        self._flow[record.source] = record.flow_mark, now

    def is_left_behind(self, record: SplitRecord) -> bool:
        return self._flow.get(record.source, (0.0, 0.0))[0] - record.flow_mark >= QUIET_SECS

    def have_finished(self, sources: frozenset[str]) -> bool:
        own = (each for each in self.records.values() if each.is_listed and each.source in sources)
        return all(each.split.state is SplitState.FINISHED for each in own)

    def sources_behind(self) -> set[str]:
        unread = SplitState.BEHIND, SplitState.UNORDERED
        return {each.source for each in self.records.values() if each.split.state in unread}

    def origin(self, key: SplitKey, checkpoint: int) -> tuple[str, str]:
        """The source of a record that was read before that checkpoint, and roughly where."""
        if (record := self.records.get(key)) is None:
            return "", ""
        before = [text for number, text in record.positions if number < checkpoint][-1:]
        after = [text for number, text in record.positions if number >= checkpoint][:1]
        ends = [f"from {each}" for each in before if each] + [f"up to {e}" for e in after if e]
        return record.source, " ".join([record.split.name, *ends])

    def forget(self, keys: set[SplitKey]) -> None:
        for key in keys:
            del self.records[key]


@dataclass
class _Seen:
    """What one component has seen of one split."""

    time: int = EARLIEST
    latest: int = EARLIEST  # the greatest of the last times, which nothing has confirmed yet
    arrived_at: float = -NEVER
    greatest: list[int] = field(default_factory=list)  # two, since its split last emitted
    flow_mark: float = 0.0  # the split's own, at that moment
    # Times by checkpoint, which count once no record from that checkpoint or before is held.
    waiting: deque[tuple[int, int]] = field(default_factory=deque)


class Watermark:
    """The event time of one component."""

    def __init__(
        self, plan: Plan, component: str, time: int, stored: dict[str, dict[str, int]], now: float
    ) -> None:
        self.time = time
        self.held_by = ""
        self.is_on_event_time = False
        self.wake_at = NEVER  # when the clock alone may move it
        self.seen: dict[SplitKey, _Seen] = {}
        self._plan, self._component, self._stored = plan, component, stored
        self._feeders = _feeders(plan, component)
        self._bounds: dict[str, deque[tuple[int, int]]] = {}  # by stage, like `_Seen.waiting`
        self._began_at = self._moved_at = now
        self._is_stuck = False
        self._listing = stored.keys() - {_FINISHED}  # the sources that have ever listed a split
        finished = stored.get(_FINISHED, {})  # the splits themselves are soon forgotten
        self._finished = _Seen(finished.get("time", EARLIEST), finished.get("latest", EARLIEST))

    def split_times(self, splits: Splits) -> dict[str, dict[str, int]]:
        """By source and split name, to be stored."""
        found: dict[str, dict[str, int]] = {source: {} for source in self._listing}
        if self._finished.latest != EARLIEST:
            found[_FINISHED] = {"time": self._finished.time, "latest": self._finished.latest}
        for key, seen in self.seen.items():
            if seen.latest != EARLIEST and (record := splits.records.get(key)):
                times = {record.split.name: seen.time, record.split.name + _LATEST: seen.latest}
                found.setdefault(record.source, {}).update(times)
        return found

    def advance(
        self,
        checkpoint: int,
        summaries: Mapping[int, Summary],
        splits: Splits,
        now: float,
        present: int,
    ) -> None:
        own = [summaries[task] for task in self._plan.tasks[self._component]]
        if (timing := own[0].timing) is None:
            return
        self.is_on_event_time = True
        if timing.feeders is not None:
            self._feeders &= frozenset(timing.feeders)
        held = self._held(summaries)
        stages = dict(self._stage_limits(checkpoint, summaries, timing, held))
        records = {
            key: record
            for key, record in splits.records.items()
            if record.source in self._feeders
            and record.source not in stages
            and (record.is_listed or key in self.seen or any(key in e.recent_times for e in own))
        }
        limits = [(time, f"[{stage}]") for stage, time in stages.items()]
        self._listing |= {each.source for each in records.values() if each.is_listed}
        if not self._is_idle(-NEVER, timing, now):
            unread = (self._feeders & self._plan.sources) - self._listing
            limits += [(EARLIEST, f"the first split of [{source}]") for source in unread]
        for key, record in records.items():
            self._observe(key, record, checkpoint, own, now)
        for key, record in records.items():
            seen = self.seen[key]
            first_held = min(held.get(key, NEVER), held.get(UNKNOWN_SPLIT, NEVER))
            while seen.waiting and seen.waiting[0][0] < first_held:
                seen.time = max(seen.time, seen.waiting.popleft()[1])
            if record.split.state is SplitState.FINISHED:
                self._finished = _greatest([self._finished, seen])
            if first_held < NEVER or self._counts(record, seen, splits, timing, now):
                time = EARLIEST if record.split.state is SplitState.UNORDERED else seen.time
                limits.append((time - timing.lag, record.label))
        time, self.held_by = min(limits) if limits else (self._unhindered(timing, now), "")
        if (reached := min(time, present - timing.lag)) > self.time:
            self.time, self._moved_at = reached, now
        lead = max((each.time for each in self.seen.values()), default=EARLIEST) - timing.lag
        is_outrun = lead > time and not stages  # an earlier stage complains for itself
        self._is_stuck = is_outrun and now - self._moved_at >= _LONG_WAIT_SECS
        is_waiting = timing.idle_secs is not None and any(
            each.open_windows or (each.timing and each.timing.has_timers) for each in own
        )
        self.wake_at = now + min(1.0, timing.idle_secs or NEVER) if is_waiting else NEVER

    def complaint(self, now: float) -> str:
        """Says so if other splits have long been flowing while one holds time back."""
        arrived_at = max((each.arrived_at for each in self.seen.values()), default=-NEVER)
        if not (self._is_stuck and now - arrived_at < QUIET_SECS):
            return ""
        return (
            f"The event time of [{self._component}] waits for {self.held_by}. "
            "To go on without a source that is silent, set idle_secs."
        )

    def _held(self, summaries: Mapping[int, Summary]) -> dict[SplitKey, int]:
        found: dict[SplitKey, int] = {}
        for component in self._feeders | {self._component}:
            for task in self._plan.tasks[component]:
                for key, checkpoint in summaries[task].held.items():
                    found[key] = min(checkpoint, found.get(key, checkpoint))
        return found

    def _stage_limits(
        self,
        checkpoint: int,
        summaries: Mapping[int, Summary],
        timing: Timing,
        held: Mapping[SplitKey, int],
    ) -> Iterator[tuple[str, int]]:
        for stage in self._feeders - self._plan.upstream(self._component).intersection(
            self._plan.topology.downstream(self._component)
        ):
            tasks = self._plan.tasks[stage]
            if said := [each for task in tasks if (each := summaries[task].timing)]:
                bound = min(e.earliest_end if timing.is_by_end else e.earliest_start for e in said)
                keys = [UNKNOWN_SPLIT, *(split_key(task, 0) for task in tasks)]
                first_held = min(held.get(key, NEVER) for key in keys)
                bounds = self._bounds.setdefault(stage, deque([(-1, EARLIEST)]))
                bounds.append((checkpoint, bound))
                while len(bounds) > 1 and bounds[1][0] < first_held:
                    bounds.popleft()
                yield stage, bounds[0][1]

    def _observe(
        self, key: SplitKey, record: SplitRecord, checkpoint: int, own: list[Summary], now: float
    ) -> None:
        if (seen := self.seen.get(key)) is None:
            stored, name = self._stored.get(record.source, {}), record.split.name
            time = stored.get(name, EARLIEST)
            latest = stored.get(name + _LATEST, time)
            seen = self.seen[key] = _Seen(time, latest, flow_mark=record.flow_mark)
        if greatest := {time for each in own for time in each.greatest_times.get(key, ())}:
            earlier = () if record.emitted_at == now else seen.greatest  # these were held up
            seen.greatest = sorted({*greatest, *earlier})[-2:]
        if times := sorted({time for each in own for time in each.recent_times.get(key, ())}):
            # The same time again may come of the same record, by a slower way.
            pair = times[-2:] if len(times) > 1 else {times[0], seen.latest}
            seen.latest, seen.arrived_at, seen.flow_mark = times[-1], now, record.flow_mark
            if len(pair) == 2 and record.split.state is not SplitState.UNORDERED:
                seen.waiting.append((checkpoint, min(pair)))
        if record.split.state in (SplitState.CAUGHT_UP, SplitState.FINISHED) and seen.greatest:
            seen.latest = seen.greatest[-1]
            if len(seen.greatest) == 2 and seen.greatest[0] > seen.time:
                seen.waiting.append((checkpoint, seen.greatest[0]))

    def _counts(
        self, record: SplitRecord, seen: _Seen, splits: Splits, timing: Timing, now: float
    ) -> bool:
        state = record.split.state
        if state is SplitState.FINISHED and not self._plan.keep_open:
            return False
        if state in (SplitState.BEHIND, SplitState.UNORDERED):
            return True
        if self._is_idle(seen.arrived_at, timing, now):
            return False
        if seen.latest == EARLIEST and record.emitted_at > -NEVER:  # nothing has ever got through
            return False
        if not record.is_listed and self._has_tags_again(record.source, seen, splits):
            return False
        is_flowing = now - record.emitted_at < QUIET_SECS
        is_filtered = is_flowing and record.flow_mark - seen.flow_mark >= QUIET_SECS
        return not (is_filtered or splits.is_left_behind(record))

    def _is_idle(self, arrived_at: float, timing: Timing, now: float) -> bool:
        return now - max(arrived_at, self._began_at) >= (timing.idle_secs or NEVER)

    def _has_tags_again(self, sender: str, untagged: _Seen, splits: Splits) -> bool:
        """A bolt that once sent a tuple without a single tag must not hold time for ever."""
        upstream = _feeders(self._plan, sender)
        return self._plan.roles[sender] is not Role.WINDOWS and any(
            splits.records[key].source in upstream
            for key, seen in self.seen.items()
            if seen.arrived_at - untagged.arrived_at >= QUIET_SECS
        )

    def _unhindered(self, timing: Timing, now: float) -> int:
        """No split counts. With `idle_secs`, event time then runs on from the last record."""
        last = _greatest([self._finished, *self.seen.values()])
        if last.latest == EARLIEST or not self._is_idle(last.arrived_at, timing, now):
            return last.time - timing.lag
        silence = now - max(self._began_at, last.arrived_at)
        return max(last.time, last.latest + round(silence * MICROS)) - timing.lag


def _greatest(seen: list[_Seen]) -> _Seen:
    time, latest = max(each.time for each in seen), max(each.latest for each in seen)
    return _Seen(time, latest, max(each.arrived_at for each in seen))


def _feeders(plan: Plan, component: str) -> frozenset[str]:
    """The components whose tags can reach this one. A window's results carry its own."""
    found: set[str] = set()
    unvisited = plan.senders(component)
    while unvisited:
        found.add(sender := unvisited.pop())
        if plan.roles[sender] is not Role.WINDOWS:
            unvisited |= plan.senders(sender) - found
    return frozenset(found - {component})
