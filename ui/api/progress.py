"""A topology's checkpoints, watermarks and splits, as JSON."""

from squall.checkpoints.messages import Progress, SplitProgress
from squall.checkpoints.records import MICROS
from squall.cluster.protocol.questions import TopologyState
from squall.ui.api.replies import Json


def reply(state: TopologyState) -> Json:
    """Times are in seconds since 1970."""
    progress = state.progress or Progress()
    return {
        "guarantee": state.guarantee,
        "weakenedBy": state.weakened_by,
        "namespace": state.namespace,
        "attempt": progress.attempt,
        "runningSeconds": progress.running_secs,
        "problem": progress.problem or None,
        "recent": [
            {"number": each.number, "time": each.time, "seconds": each.seconds}
            for each in reversed(progress.recent)
        ],
        "watermarks": watermarks(progress),
        "splits": list(map(split_reply, progress.splits)),
        "splitCount": progress.split_count,
    }


def _seconds(micros: int | None) -> float | None:
    return None if micros is None else micros / MICROS


def watermarks(progress: Progress) -> list[Json]:
    return [
        {
            "component": name,
            "eventTime": _seconds(progress.watermarks.get(name)),
            "heldBy": progress.held_by.get(name),
        }
        for name in sorted(progress.watermarks | progress.held_by)
    ]


def split_reply(each: SplitProgress) -> Json:
    split = each.split
    return {
        "source": each.source,
        "name": split.name,
        "state": split.state.name.lower().replace("_", " "),
        "position": split.position,
        "lag": split.lag,
        "lagUnit": split.lag_unit,
        "done": split.done,
        "total": split.total,
        "eventTime": _seconds(each.time),
        "holdsBack": each.holds_back,
    }
