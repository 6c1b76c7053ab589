"""What the two ways of reading files have in common: following logs, and reading by ranges."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from squall.checkpoints.messages import Split
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.settings.masking import redact
from squall.connectors.files.options import FileOptions
from squall.connectors.formats.lines import BadRecord
from squall.connectors.source import RecordSpout
from squall.sdk.options import tasks_of


class Input(ABC):
    def __init__(self, spout: RecordSpout[FileOptions]) -> None:
        self.spout, self.options, self.context = spout, spout.options, spout.runtime_context
        self.settings = parse(TopologySettings, spout.storm_conf)
        self.tasks = len(tasks_of(spout.context, spout.component_name))
        self.index = self.context.task_index
        # In a job that ends, what tells a rollback from a new run.
        self.job = str(spout.storm_conf.get("storm.id")) if self.settings.until_done else None
        self.is_last_run = self.settings.until_done and not self.settings.keep_open
        self._had_files = True
        self._figures: Mapping[str, int] = {}

    @abstractmethod
    def restore(self, positions: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def snapshot(self) -> dict[str, Any]: ...

    @abstractmethod
    def splits(self) -> list[Split]: ...

    @abstractmethod
    def next_tuple(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def set_aside(self, records: Iterable[BadRecord], path: str, unit: str = "line") -> None:
        for number, text, reason in records:
            place = f"{unit} {number:,} of {path}"
            self.spout.set_aside((text, number, path), f"Cannot read {place}: {reason}.")

    def on_loss(self, path: str, text: str) -> None:
        """A job that has left records unread must not count as a success."""
        self.context.error(text)
        if self.job is not None:
            self.context.dead_letter(("", "", path), text)

    def warn_if_empty(self, has_files: bool) -> None:
        if self._had_files and not has_files:
            text = redact(f"No file matches {', '.join(self.options.globs)}")
            if self.is_last_run and self.options.format:
                self.context.error(text)
            else:
                self.spout.log(f"{text} yet", "warn")
        self._had_files = has_files

    def report(self, figures: Mapping[str, int]) -> None:
        for name, value in figures.items() - self._figures.items():
            self.spout.report_metric(name, value)
        self._figures = figures
