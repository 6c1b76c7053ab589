"""A spout that reads files.

It has two ways of doing so. `LogInput` follows local text through rotation, with one task for each
file. `RangeInput` reads any format from any file system, with several tasks for a large file. Their
positions differ, so a spout keeps to the way that its state was made with.
"""

import glob
from collections.abc import Mapping, Sequence
from typing import Any

from squall.checkpoints.messages import Restore, Split
from squall.connectors.files.input import Input
from squall.connectors.files.options import FileOptions
from squall.connectors.files.systems import local_path
from squall.connectors.formats.names import format_of
from squall.connectors.source import RecordSpout
from squall.runtime.operator import Source
from squall.sdk.component import any_parameter_names
from squall.sdk.spout import SpoutOperator


class FileSpout(RecordSpout[FileOptions]):
    """Emits each line of the files that it follows. With a `format`, it emits each record."""

    options_type = FileOptions
    _input: Input

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._inputs: dict[type[Input], Input] = {}
        self.options.import_libraries()

    def create_operator(self) -> Source:
        return _Operator(self)

    @property
    def members(self) -> Sequence[str] | None:
        return self.options.fields

    def _follows_logs(self, positions: Mapping[str, Any]) -> bool:
        options, conf = self.options, self.storm_conf
        if options.format is None or options.record_start:
            return True
        is_local = all(map(local_path, options.globs))
        if "ranges" in positions or not (is_local and options.formats in ({"text"}, {"json"})):
            return False
        is_last_run = conf.get("topology.until.done") and not conf.get("topology.keep.open")
        return "job" in positions or not (is_last_run or any(map(self._is_vague, options.globs)))

    def _is_vague(self, pattern: str) -> bool:
        """Whether it is a folder, may become one, or may match files of several formats."""
        path = local_path(pattern)
        assert path
        is_told = format_of(pattern) or (self.options.format != "auto" and glob.has_magic(pattern))
        return path.is_dir() or not (is_told or path.is_file())

    def restore(self, positions: dict[str, Any]) -> None:
        kind: type[Input]
        if self._follows_logs(positions):  # each takes a while to import
            from squall.connectors.files.log_input import LogInput as kind
        else:
            from squall.connectors.files.ranges.input import RangeInput as kind
        if kind not in self._inputs:
            self._inputs[kind] = kind(self)
            self.runtime_context.on_close(self._inputs[kind].close)
        self._input = self._inputs[kind]
        self._input.restore(positions)

    def snapshot(self) -> dict[str, Any]:
        return self._input.snapshot()

    def splits(self) -> list[Split]:
        return self._input.splits()

    def next_tuple(self) -> None:
        self._input.next_tuple()


class _Operator(SpoutOperator):
    def restore(self, restore: Restore) -> None:
        assert isinstance(self.component, FileSpout)
        self.component.stored_name = restore.name
        super().restore(restore)
