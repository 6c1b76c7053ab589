"""What `squall top` shows."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from squall.cli.log_lines import plain_console
from squall.cli.terminal import printable
from squall.cluster.protocol.questions import Figures, TaskState, TopologyState
from squall.ui import findings, formats

Topologies = list[TopologyState]
_COLUMNS = "tasks", "emit/s", "ack/s", "fail/s", "p95", "busy", "held", "queued"
_COLOURS = {"error": "red", "warning": "yellow"}


def show(snapshots: Iterator[Topologies], once: bool) -> None:
    console, first = plain_console(), next(snapshots)
    if once or not console.is_terminal:
        console.print(_view(first))
        return
    with Live(_view(first), console=console, auto_refresh=False) as live:
        for topologies in snapshots:
            live.update(_view(topologies), refresh=True)


def _view(topologies: Topologies) -> RenderableType:
    if not topologies:
        return Text("No topologies running.")
    table = Table(box=None, pad_edge=False)
    table.add_column("topology", overflow="fold")
    for column in _COLUMNS:
        table.add_column(column, justify="right", no_wrap=True)
    notes = []
    for topology in sorted(topologies, key=lambda each: each.name):
        components, found = topology.components, findings.findings(topology)
        levels = {name: each.level for each in reversed(found) for name in each.components}
        status = "" if topology.status == "ACTIVE" else f" ({topology.status.lower()})"
        tasks = [task for each in components for task in each.tasks]
        table.add_row(
            Text(printable(topology.name + status)), *_cells(topology.figures, tasks), style="bold"
        )
        for each in components:
            colour = _COLOURS[levels[each.id]] if each.id in levels else None
            table.add_row(
                Text(printable(f"  {each.id}")), *_cells(each.figures, each.tasks), style=colour
            )
        notes += [
            Text(printable(f"{topology.name}: {each.title}. {each.detail}"), _COLOURS[each.level])
            for each in found
        ]
    # The findings come first, because a short terminal cuts off the end.
    return Group(*notes, *([""] if notes else []), table)


def _cells(figures: Figures, tasks: list[TaskState]) -> list[str]:
    return [
        f"{sum(each.running for each in tasks)}/{len(tasks)}",
        *map(formats.brief, (figures.emitted, figures.acked, figures.failed)),
        formats.duration(figures.p95),
        formats.share(figures.busy),
        formats.share(figures.blocked),
        formats.brief(sum(each.queued for each in tasks)),
    ]
