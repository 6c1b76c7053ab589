"""Says why a topology is slow or failing, from its state."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from squall.cluster.questions import ComponentState, TaskState, TopologyState
from squall.ui import formats

_SATURATED = 0.8  # Storm's UI turns red at a capacity of 0.9, over ten minutes
_HELD_BACK = 0.5
_RECENT_ERROR_SECS = 120
_EXCERPT = 200


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    component: str | None
    title: str
    detail: str


def load(task: TaskState) -> float:
    """A child that is stuck, or dead, finishes nothing, and so shows no time worked."""
    return 1.0 if task.stalled else task.figures.busy


def busiest(component: ComponentState) -> float:
    return max(map(load, component.tasks), default=0.0)


def bottleneck(topology: TopologyState) -> ComponentState | None:
    """The busiest bolt, if it has no time to spare and is not itself waiting for another."""
    candidates = [
        each
        for each in reversed(topology.components)
        if each.role == "bolt" and busiest(each) >= _SATURATED and each.figures.blocked < _HELD_BACK
    ]
    return max(candidates, key=busiest, default=None)


def headline(error: str) -> str:
    """A traceback says most at its two ends."""
    first, *rest = error.strip().split("\n")
    last = [] if not rest or rest[-1].startswith("Directory: ") else [rest[-1].strip()]
    ends = (each if len(each) <= _EXCERPT else f"{each[:_EXCERPT]}..." for each in [first, *last])
    return " \N{EM DASH} ".join(ends)


def findings(topology: TopologyState) -> list[Finding]:
    """The gravest first."""
    return sorted(_findings(topology), key=lambda each: each.level != "error")


def _findings(topology: TopologyState) -> Iterator[Finding]:
    if topology.shortage:
        advice = "Start another supervisor, or add to supervisor.slots.ports."
        yield Finding("warning" if topology.workers else "error", None, topology.shortage, advice)
    if topology.setback:
        yield Finding("warning", None, "The last change was undone", headline(topology.setback))
    for component in topology.components if topology.workers else ():
        yield from _of_tasks(component, topology.now)
    yield from _of_failures(topology)
    if slowest := bottleneck(topology):
        yield Finding("warning", slowest.id, f"{slowest.id} is the bottleneck", _why(slowest))


def _of_tasks(component: ComponentState, now: float) -> Iterator[Finding]:
    name, error, tasks = component.id, component.error, len(component.tasks)
    down = tasks - component.running
    if error and now - error.time < _RECENT_ERROR_SECS:
        title = f"{name} had an error {formats.uptime(now - error.time)} ago"
        title += f", {formats.some(component.restarts, 'restart')} so far" * bool(
            component.restarts
        )
        title += f", {down} of {tasks} not running" * bool(down)
        yield Finding("error", name, title, headline(error.text))
    elif down:
        detail = "A task that is starting has yet to answer, or its worker does not report."
        yield Finding("warning", name, f"{name} has {down} of {tasks} tasks not running", detail)


def _of_failures(topology: TopologyState) -> Iterator[Finding]:
    failing = [each for each in topology.components if each.figures.failed]
    bolts = [each for each in failing if each.role == "bolt"]
    for each in bolts or failing:
        figures = each.figures
        part = formats.share(figures.failed / (figures.failed + figures.acked))
        rate = f"{formats.rate(figures.failed)} tuples a second"
        if bolts:
            yield Finding("error", each.id, f"{each.id} fails {rate}", f"That is {part} of them.")
        else:
            detail = (
                f"That is {part} of them. No bolt fails any, so they time out after "
                f"{topology.message_timeout:g} s, or were with a task that died."
            )
            yield Finding("error", each.id, f"{rate} from {each.id} fail", detail)


def _why(bolt: ComponentState) -> str:
    loads = {task.id: load(task) for task in bolt.tasks}
    worst = max(bolt.tasks, key=load)
    if worst.stalled:
        return (
            f"Task {worst.id} has {formats.some(worst.queued, 'tuple')} waiting, and finishes none."
        )
    others = [each for task, each in loads.items() if task != worst.id]
    working = f"working {formats.share(load(worst))} of the time"
    if others and (mean := sum(others) / len(others)) < load(worst) / 2:
        return (
            f"Task {worst.id} is {working}, and the others {formats.share(mean)}. "
            "Its grouping gives it more than its share, or its host is slow."
        )
    return f"Its busiest task is {working}. Give it more tasks, or make it faster."
