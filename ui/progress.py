"""A topology's checkpoints, watermarks, splits and steps: as JSON for REST, and as table rows."""

from squall.checkpoints.messages import Progress, SplitProgress
from squall.checkpoints.records import MICROS
from squall.cluster.protocol.questions import ComponentState, TopologyState
from squall.ui import formats, links
from squall.ui.replies import Json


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
        "watermarks": _watermarks(progress),
        "splits": list(map(_split, progress.splits)),
        "splitCount": progress.split_count,
    }


def _seconds(micros: int | None) -> float | None:
    return None if micros is None else micros / MICROS


def _watermarks(progress: Progress) -> list[Json]:
    return [
        {
            "component": name,
            "eventTime": _seconds(progress.watermarks.get(name)),
            "heldBy": progress.held_by.get(name),
        }
        for name in sorted(progress.watermarks | progress.held_by)
    ]


def _split(each: SplitProgress) -> Json:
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


def _behind(row: Json, now: float) -> Json:
    return {"behind": None if row["eventTime"] is None else now - row["eventTime"]}


def watermark_rows(state: TopologyState) -> list[Json]:
    return [
        each | _behind(each, state.now) | {"link": links.component(state.id, each["component"])}
        for each in _watermarks(state.progress or Progress())
    ]


def split_rows(state: TopologyState) -> list[Json]:
    return [
        each
        | _behind(each, state.now)
        | {
            "link": links.component(state.id, each["source"]),
            "unit": "" if each["lag"] is None else each["lagUnit"],
            "share": each["done"] / each["total"] if each["total"] else None,
            "holding": ", ".join(each["holdsBack"]),
        }
        for each in map(_split, state.progress.splits if state.progress else ())
    ]


def step_rows(state: TopologyState) -> list[Json]:
    """Empty unless the topology is a flow. A sink, or a component in it, is a step by itself."""
    if not any(each.steps for each in state.components):
        return []
    return [
        row
        | {"stage": each.id, "link": links.component(state.id, each.id), "tasks": len(each.tasks)}
        for each in state.components
        for row in _steps_of(state.id, each)
    ]


def _steps_of(topology_id: str, component: ComponentState) -> list[Json]:
    if not component.steps:
        figures, is_bolt = component.figures, component.role == "bolt"
        streams = [(edge.input.component, edge.input.stream) for edge in component.edges]
        taken = sum(component.totals.get(("executed", *each), 0) for each in streams)
        rate = figures.executed if is_bolt else figures.emitted
        total = taken if is_bolt else component.total("emitted")
        return [{"step": component.id, "rate": rate, "records": total}]
    return [
        {
            "step": name,
            "rate": rate,
            "records": component.totals.get(("emitted", "", name), 0),
            "tap": "Tap",
            "tap_link": links.tap(topology_id, component.id, name),
        }
        for name, rate in component.steps.items()
    ]


def tiles(state: TopologyState) -> list[tuple[str, str]]:
    progress, nothing = state.progress or Progress(), formats.NOTHING
    age = state.now - progress.recent[-1].time if progress.recent else None
    mean = progress.commit_secs / progress.commits if progress.commits else None
    return [
        ("Last checkpoint", formats.count(progress.checkpoint) if state.progress else nothing),
        ("Committed", nothing if age is None else f"{formats.uptime(age)} ago"),
        ("Mean time", formats.duration(mean)),
        ("In progress for", formats.duration(progress.running_secs or None)),
        ("Attempt", formats.count(progress.attempt) if state.progress else nothing),
        ("Open windows", formats.count(progress.open_windows) if state.progress else nothing),
    ]
