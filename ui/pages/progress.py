"""A topology's checkpoints, watermarks, splits and steps, as table rows."""

from squall.checkpoints.messages import Progress
from squall.cluster.protocol.questions import ComponentState, TopologyState
from squall.ui import formats, links
from squall.ui.api.progress import split_reply, watermarks
from squall.ui.api.replies import Json


def _behind(row: Json, now: float) -> Json:
    return {"behind": None if row["eventTime"] is None else now - row["eventTime"]}


def watermark_rows(state: TopologyState) -> list[Json]:
    return [
        each | _behind(each, state.now) | {"link": links.component(state.id, each["component"])}
        for each in watermarks(state.progress or Progress())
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
        for each in map(split_reply, state.progress.splits if state.progress else ())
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
