"""What the coordinator tells Nimbus of the sources' splits."""

import heapq
from collections import Counter
from collections.abc import Mapping

from squall.checkpoints.event_time import Splits, Watermark
from squall.checkpoints.messages import SplitProgress, SplitState
from squall.checkpoints.records import EARLIEST
from squall.checkpoints.tags import SplitKey

_MOST_SPLITS = 100  # a worker reports every second, and a source may read a million files


def most_telling(splits: Splits, watermarks: Mapping[str, Watermark]) -> list[SplitProgress]:
    """First the splits that hold time back, then the unfinished ones with the greatest lag."""
    holding: dict[str, list[str]] = {}
    for component, watermark in watermarks.items():
        if watermark.held_by:
            holding.setdefault(watermark.held_by, []).append(component)

    def rank(key: SplitKey) -> tuple[bool, bool, int]:
        record = splits.records[key]
        is_finished = record.split.state is SplitState.FINISHED
        return record.label not in holding, is_finished, -(record.split.lag or 0)

    def progress(key: SplitKey) -> SplitProgress:
        record = splits.records[key]
        times = (each.seen[key].time for each in watermarks.values() if key in each.seen)
        time = min((each for each in times if each != EARLIEST), default=None)
        return SplitProgress(record.source, record.split, time, holding.get(record.label, []))

    return list(map(progress, heapq.nsmallest(_MOST_SPLITS, splits.records, key=rank)))


def lags_of(splits: Splits) -> list[tuple[str, str, int]]:
    sums: Counter[tuple[str, str]] = Counter()
    for record in splits.records.values():
        if record.split.lag is not None:
            sums[record.source, record.split.lag_unit] += record.split.lag
    return [(*key, lag) for key, lag in sums.items()]
