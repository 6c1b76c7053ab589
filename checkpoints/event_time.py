"""Watermarks, worked out at each checkpoint from what the tasks have seen.

At a checkpoint, every record that a source has read has reached the windows, unless some bolt still
holds it. So a time that a window has seen from a split shows how far that split has come, once no
earlier record of that split is held. A component's watermark is the least such time over its
splits, less its lag. These rules say which splits count:

- A split that is behind always counts, and stops time if nothing has come of it yet.
- A finished split does not count.
- A split that is caught up stops counting while all its records are filtered out, or when the
  other splits of its source have flowed for a while without it. So a source that pauses as a whole
  holds time back, unless the component sets `idle_secs`.
- An earlier stage on event time counts by what it says of its future results.

A split's time is the second greatest of its latest records. Any time that a split has reached
would be safe, and this choice keeps one record with a wrong time from closing windows early.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from squall.checkpoints.messages import Split, SplitState, Summary, Timing
from squall.checkpoints.plan import Plan, Role
from squall.checkpoints.records import EARLIEST, END_OF_TIME, MICROS
from squall.checkpoints.tags import UNKNOWN_SPLIT, SplitKey, split_key, task_of
from squall.stream.timing import NEVER

QUIET_SECS = 15.0
_POSITIONS_KEPT = 256


@dataclass
class SplitRecord:
    source: str  # the component
    split: Split
    flow_mark: float  # its source's flowing time when it last emitted
    is_listed: bool = True  # False for one that stands for a sender's tuples without a tag
    emitted_at: float = -NEVER
    positions: deque[tuple[int, str]] = field(default_factory=lambda: deque(maxlen=_POSITIONS_KEPT))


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
        self._began_at = now

    def split_times(self, splits: Splits) -> dict[str, dict[str, int]]:
        """By source and split name, to be stored."""
        found: dict[str, dict[str, int]] = {}
        for key, seen in self.seen.items():
            if seen.time != EARLIEST and (record := splits.records.get(key)):
                found.setdefault(record.source, {})[record.split.name] = seen.time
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
        for key, record in records.items():
            seen = self._observe(key, record, checkpoint, own, now)
            first_held = min(held.get(key, NEVER), held.get(UNKNOWN_SPLIT, NEVER))
            while seen.waiting and seen.waiting[0][0] < first_held:
                seen.time = max(seen.time, seen.waiting.popleft()[1])
            if first_held < NEVER or self._counts(record, seen, splits, timing, now):
                time = EARLIEST if record.split.state is SplitState.UNORDERED else seen.time
                limits.append((time - timing.lag, f"{record.split.name} of [{record.source}]"))
        time, self.held_by = min(limits) if limits else (self._by_clock(timing, now), "")
        self.time = max(self.time, min(time, present))
        is_waiting = timing.idle_secs is not None and any(each.open_windows for each in own)
        self.wake_at = now + min(1.0, timing.idle_secs or NEVER) if is_waiting else NEVER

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
    ) -> _Seen:
        if (seen := self.seen.get(key)) is None:
            time = self._stored.get(record.source, {}).get(record.split.name, EARLIEST)
            seen = self.seen[key] = _Seen(time, time)
        if times := sorted({time for each in own for time in each.recent_times.get(key, ())}):
            confirmed = times[-2] if len(times) > 1 else min(times[0], seen.latest)
            seen.latest, seen.arrived_at = times[-1], now
            if record.split.state is not SplitState.UNORDERED:
                seen.waiting.append((checkpoint, confirmed))
        return seen

    def _counts(
        self, record: SplitRecord, seen: _Seen, splits: Splits, timing: Timing, now: float
    ) -> bool:
        state = record.split.state
        if state is SplitState.FINISHED and not self._plan.keep_open:
            return False
        if state in (SplitState.BEHIND, SplitState.UNORDERED):
            return True
        silent_since = max(seen.arrived_at, self._began_at)
        if timing.idle_secs is not None and now - silent_since >= timing.idle_secs:
            return False
        if seen.latest == EARLIEST and record.emitted_at > -NEVER:  # nothing has ever got through
            return False
        is_flowing = now - record.emitted_at < QUIET_SECS
        is_filtered = is_flowing and record.emitted_at - silent_since >= QUIET_SECS
        return not (is_filtered or splits.is_left_behind(record))

    def _by_clock(self, timing: Timing, now: float) -> int:
        """No split counts. With `idle_secs`, event time then runs on from the last record."""
        last = max(self.seen.values(), key=lambda each: each.latest, default=None)
        if last is None or last.latest == EARLIEST or timing.idle_secs is None:
            return EARLIEST
        silence = now - max(self._began_at, *(each.arrived_at for each in self.seen.values()))
        if silence < timing.idle_secs:
            return EARLIEST
        return min(END_OF_TIME - 1, last.latest - timing.lag + round(silence * MICROS))


def _feeders(plan: Plan, component: str) -> frozenset[str]:
    """The components whose tags can reach this one. A window's results carry its own."""
    found: set[str] = set()
    unvisited = plan.senders(component)
    while unvisited:
        found.add(sender := unvisited.pop())
        if plan.roles[sender] is not Role.WINDOWS:
            unvisited |= plan.senders(sender) - found
    return frozenset(found - {component})
