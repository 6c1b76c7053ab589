"""What `squall run` shows: logs and errors as they come, above a table of counts."""

import time
from collections import Counter
from pathlib import Path

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from squall.cli.log_lines import plain_console, print_logs
from squall.cli.progress import progress_bar, progress_text
from squall.cli.terminal import printable
from squall.cluster.host.log_files import logs_for, read_logs
from squall.cluster.host.log_query import LogQuery, Positions
from squall.cluster.store.records import Deployment
from squall.nimbus.stats.topology import ALL_TIME, TopologyStats, tasks_by_component
from squall.stream.counters import RESTARTS_AFTER_START, is_system
from squall.stream.topology import Component

_COLUMNS = "emitted", "executed", "acked", "failed"
# Log lines per refresh. A terminal cannot keep up with more, and the counts would freeze.
_MOST_LINES = 20_000
# The time between tables when the output is a file or a pipe, which cannot be redrawn.
_PLAIN_TABLE_SECS = 5.0


def _fused_steps(component: Component) -> list[str]:
    """The steps that it runs, if it is a stage of a flow. Each is one of its streams."""
    is_stage = "".join(component.argv[1:]).startswith("squall.flow.")
    return [each for each in component.streams if is_stage and not each.startswith("to-")]


class Display:
    """Prints one topology's new log lines, and a table of its counts."""

    def __init__(
        self, deployment: Deployment, stats: TopologyStats, log_path: Path, live: bool
    ) -> None:
        """With `live`, a terminal's table is redrawn. Otherwise it is printed at intervals."""
        self._deployment = deployment
        self._stats = stats
        self._tasks = {k: set(each) for k, each in tasks_by_component(deployment.program).items()}
        self._started: set[int] = set()
        self._log_path = log_path
        self._positions: Positions = {}
        self._console = plain_console()
        self._redraws = live and self._console.is_terminal
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._table_due_at = time.monotonic() + _PLAIN_TABLE_SECS
        self._hint_due_at = self._table_due_at

    def __enter__(self) -> None:
        if self._redraws:
            self._live.start()

    def __exit__(self, *_: object) -> None:
        self._show_logs()
        self._live.stop()
        self._console.print(self._table())

    @property
    def _waiting_for(self) -> list[str]:
        self._started |= self._stats.ready_tasks(self._deployment.assignment)
        # A task that dies of its first tuples has started, though no report may show it running.
        unseen = set().union(*self._tasks.values()) - self._started
        self._started |= {e for e in unseen if self._stats.totals([e])[RESTARTS_AFTER_START]}
        return [name for name, tasks in self._tasks.items() if tasks - self._started]

    @property
    def never_started(self) -> list[str]:
        """The components that have reported an error and have not yet started."""
        return [name for name in self._waiting_for if self._stats.errors(name)]

    @property
    def all_started_or_failing(self) -> bool:
        return not self._waiting_for or bool(self.never_started)

    def say(self, text: str) -> None:
        self._show_logs()
        self._console.print(printable(text), style="bold", soft_wrap=True)

    def refresh(self) -> None:
        self._show_logs()
        if time.monotonic() >= self._hint_due_at and (waiting := self._waiting_for):
            self._hint_due_at = float("inf")
            self.say(
                f"Still starting: {', '.join(waiting)}. A component has started once it has "
                "answered the handshake, and sent `sync` for a heartbeat or for `activate`."
            )
        if self._redraws:
            self._live.update(self._view(), refresh=True)
        elif time.monotonic() >= self._table_due_at:
            self._table_due_at = time.monotonic() + _PLAIN_TABLE_SECS
            self._console.print(self._view())

    def _view(self) -> RenderableType:
        progress = self._stats.checkpoints(self._deployment.assignment)
        if not (progress and self._deployment.program.settings.until_done):
            return self._table()
        return Group(self._table(), (progress_bar if self._redraws else progress_text)(progress))

    def _show_logs(self) -> None:
        query = LogQuery(topology=self._deployment.id, most=_MOST_LINES)
        logs = logs_for(query, self._log_path, "", [each.port for each in self._deployment.slots])
        of_tasks = [each for each in logs if each.path.name != "worker.log"]
        page = read_logs(of_tasks, query, self._positions)
        self._positions = page.positions
        for note in page.notes:
            self._console.print(note, style="yellow")
        print_logs(self._console, page.lines, in_full=False)

    def _table(self) -> Table:
        table = Table("component", box=None, pad_edge=False)
        for column in "tasks", *_COLUMNS:
            table.add_column(column, justify="right")
        ready = self._stats.ready_tasks(self._deployment.assignment)
        for name, tasks in self._tasks.items():
            totals: Counter[str] = Counter()
            counters = self._stats.counters(tasks, ALL_TIME, time.time())
            for key, value in counters.items():
                totals[key[0]] += 0 if is_system(key) else int(value)
            steps = _fused_steps(self._deployment.program.topology.component(name))
            emitted = [int(counters.get(("emitted", "", step), 0)) for step in steps]
            totals["emitted"] = emitted[0] if steps else totals["emitted"]
            cells = [f"{totals[column]:,}" for column in _COLUMNS]
            table.add_row(Text(printable(name)), f"{len(tasks & ready)}/{len(tasks)}", *cells)
            for step, count in list(zip(steps, emitted, strict=True))[1:]:
                table.add_row(Text(f"  {step}"), "", f"{count:,}")
        return table
