"""Diagnoses why a topology is slow or failing. Every function is pure.

A finding reports a shortage of slots, a change that was rolled back, a recent error, tasks that are
not running, failing tuples, or the bottleneck. Each cause is reported once: a spout's failures are
left out if a bolt accounts for them, and a bolt that waits for another is not the bottleneck.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from squall.cluster.protocol.questions import ComponentState, TopologyState
from squall.stream.skew import is_skewed, mean_of_others
from squall.ui import formats, links

_SATURATED = 0.8  # Storm's UI turns red at a capacity of 0.9, over ten minutes
_HELD_BACK = 0.5
_RECENT_ERROR_SECS = 120
_EXCERPT_CHARACTERS = 200
_MOST_NAMES = 3


class Finding(NamedTuple):
    """One problem, and the components that it concerns."""

    level: Literal["error", "warning"]
    components: tuple[str, ...]
    title: str
    detail: str
    link: str | None = None  # if a page other than a component's says more


def bottleneck(topology: TopologyState) -> ComponentState | None:
    """Return the busiest bolt that is saturated and is not held back by a bolt downstream."""
    candidates = [
        each
        for each in reversed(topology.components)
        if each.role == "bolt"
        and each.figures.busy >= _SATURATED
        and each.figures.blocked < _HELD_BACK
    ]
    return max(candidates, key=lambda each: each.figures.busy, default=None)


def headline(error: str) -> str:
    """Shorten an error to its first and last lines, which say most in a traceback."""
    first, *rest = error.strip().split("\n")
    last = [] if not rest or rest[-1].startswith("Directory: ") else [rest[-1].strip()]
    last = [each for each in last if each not in first]
    ends = (
        each if len(each) <= _EXCERPT_CHARACTERS else f"{each[:_EXCERPT_CHARACTERS]}..."
        for each in [first, *last]
    )
    return " \N{EM DASH} ".join(ends)


def findings(topology: TopologyState) -> list[Finding]:
    """Return the topology's problems, with errors before warnings."""
    return sorted(_findings(topology), key=lambda each: each.level != "error")


def _findings(topology: TopologyState) -> Iterator[Finding]:
    if topology.shortage:
        advice = "Start another supervisor, or give one more slots or capacity."
        yield Finding("warning" if topology.workers else "error", (), topology.shortage, advice)
    if topology.rollback_reason:
        yield Finding(
            "warning", (), "The last change was undone", headline(topology.rollback_reason)
        )
    if topology.workers:
        yield from _of_tasks(topology)
    yield from _of_failures(topology)
    if topology.progress and (count := topology.progress.dead_letters):
        title, link = formats.some(count, "dead letter"), links.dead_letters(topology.id)
        yield Finding("warning", (), title, "Mend the cause and replay them, or clear them.", link)
    if slowest := bottleneck(topology):
        yield Finding(
            "warning",
            (slowest.id,),
            f"{slowest.id} is the bottleneck",
            _explain_bottleneck(slowest),
        )


def _of_tasks(topology: TopologyState) -> Iterator[Finding]:
    """Components with the same error share one finding, as they do when their worker dies."""
    by_error: dict[tuple[float, str] | None, list[ComponentState]] = defaultdict(list)
    for each in topology.components:
        if each.error and topology.now - each.error.time < _RECENT_ERROR_SECS:
            by_error[each.error.time, each.error.text].append(each)
        elif each.running < len(each.tasks):
            by_error[None].append(each)
    for error, components in by_error.items():
        names = tuple(each.id for each in components)
        who = ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES} more" * (
            len(names) > _MOST_NAMES
        )
        tasks = [task for each in components for task in each.tasks]
        down, restarts = sum(not t.running for t in tasks), sum(t.restarts for t in tasks)
        not_running = f"{down} of {formats.some(len(tasks), 'task')} not running"
        if error is None:
            detail = "They are still starting, or their worker does not report."
            yield Finding("warning", names, f"{who}: {not_running}", detail)
        else:
            facts = [
                f"{who} had an error {formats.uptime(topology.now - error[0])} ago",
                f"{formats.some(restarts, 'restart')} so far" if restarts else "",
                not_running if down else "",
            ]
            yield Finding("error", names, ", ".join(filter(None, facts)), headline(error[1]))


def _of_failures(topology: TopologyState) -> Iterator[Finding]:
    """Report fails and timeouts apart: each of the bolts that cause it, or else of the spouts."""
    bolts, spouts = ([c for c in topology.components if c.role == r] for r in ("bolt", "spout"))
    timeout = f"time out after {topology.message_timeout:g} s"
    causes = []  # each with its rate

    def add(component: ComponentState, rate: float, title: str, detail: str) -> None:
        if rate:
            words = title.format(component.id, f"{formats.rate(rate)} tuples a second")
            causes.append((rate, Finding("error", (component.id,), words, detail)))

    for each in bolts:
        failed, held = each.figures.failed, _timed_out(each)
        part = formats.share(failed / (failed + held + each.figures.acked or 1))
        add(each, failed, "{0} fails {1}", f"That is {part} of them.")
        add(each, held, "{0} neither acks nor fails {1}", f"They {timeout}.")
    for each in spouts:
        # The two rates are not counted at quite the same moments, so they are not subtracted.
        if late := _timed_out(each):
            if not any(map(_timed_out, bolts)):
                detail = f"They {timeout}. A bolt is too slow for that, or has yet to ack them."
                add(each, late, "{1} from {0} are not done in time", detail)
        elif not any(bolt.figures.failed or _timed_out(bolt) for bolt in bolts):
            detail = f"No bolt fails any, so they {timeout}, or were with a task that died."
            add(each, each.figures.failed, "{1} from {0} fail", detail)
    return (finding for _, finding in sorted(causes, reverse=True))


def _timed_out(component: ComponentState) -> float:
    return sum(task.timed_out for task in component.tasks)


def _explain_bottleneck(bolt: ComponentState) -> str:
    worst = max(bolt.tasks, key=lambda task: (task.stalled, task.figures.busy))
    if worst.stalled:
        return (
            f"Task {worst.id} has {formats.some(worst.queued, 'tuple')} waiting, and finishes none."
        )
    loads = [task.figures.busy for task in bolt.tasks]
    working = f"working {formats.share(worst.figures.busy)} of the time"
    if is_skewed(loads):
        return (
            f"Task {worst.id} is {working}, and the others {formats.share(mean_of_others(loads))}. "
            "Its grouping gives it more than its share, or its host is slow."
        )
    return f"Its busiest task is {working}. Give it more tasks, or make it faster."
