"""Bolts that write rolling files.

A finished file is named `COMPONENT-TIME-RANDOM` with its format's ending, holds whole records, and
is never written again. The name of any other file starts with `_`, and has no such ending. Whatever
the format, a file in progress holds lines (see `formats.staging`).

With checkpoints each line is written once (see `pending`). A file is finished after the first
commit at which it has reached `roll_bytes` or `roll_secs`. It is also finished after a rollback, at
a drain, at the end of a job, and when its task is stopped in good order.

- On a disk, lines go at once to a file named `_NAME.*.pending`, and each checkpoint notes its
  length. The end of such a file may not be committed, so nobody should read it. After a crash the
  next task with the same state finishes it. If that state has been cleared, the file stays hidden
  and may be deleted. If a task can move between hosts, they must share the folder: otherwise an
  error names the host that has the file, and the length that is committed.
- Elsewhere the lines wait in the checkpoints, and are uploaded whole. So a file is also finished at
  any checkpoint at which it has 4 MiB, and `roll_secs` has no upper limit.
- While the disk is full or the store is away, the task waits and reports that. No tuple fails.

With `eager=True`, or without checkpoints, an input is acked once its line is durable, and a replay
is written again (see `outputs`).
"""

import time
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from secrets import token_hex
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from squall.checkpoints.messages import Restore
from squall.checkpoints.retries import Verdict
from squall.cluster.host.files import file_name
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.settings.masking import redact
from squall.connectors.files.sink.options import FileBoltOptions, JsonLinesOptions
from squall.connectors.files.sink.outputs import Files, LocalFiles, RemoteFiles
from squall.connectors.files.sink.pending import (
    CarriedFiles,
    HiddenFile,
    HiddenFiles,
    PendingFiles,
    WholeFile,
)
from squall.connectors.formats.compression import compressor
from squall.connectors.formats.staging import RowEncoder, Staged
from squall.connectors.formats.writing import ending_of, stager_for
from squall.connectors.sink import Outage, Rows, Sink, pick, records_in
from squall.runtime.operator import Processor
from squall.sdk.component import any_parameter_names
from squall.sdk.options import tasks_of
from squall.state.transactional import SinkOperator, Transaction

_SYNC_SECS = 0.02  # lines are collected for this long, and share one fsync
_LOCAL_ROLL_SECS = 300.0
# If the input pauses for this long with this many tuples unacked, the spout is probably waiting for
# their acks, so a remote file is finished early.
_STALL_SECS, _STALL_TUPLES = 0.25, 5000


Kind = TypeVar("Kind", bound=JsonLinesOptions)


class _RollingBolt(Sink[Kind]):
    _ending = ".jsonl"

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        options, settings = self.options, parse(TopologySettings, storm_conf)
        self.destination, self._clock = str(options.folder).strip(), self.runtime_context.clock
        self._encoders = {
            source: RowEncoder(options.fields or feed.fields) for source, feed in self.feeds.items()
        }
        self._files: Files = (
            LocalFiles(options.local, self._new_name)
            if options.local
            else RemoteFiles(self.destination, options.storage, self._new_name)
        )
        self._pending: PendingFiles | None = None  # with checkpoints, from the first restore on
        # The unfinished files of the last commit, and the files of a checkpoint in progress.
        self._committed: Sequence[HiddenFile | WholeFile] = []
        self._uncommitted: Sequence[HiddenFile | WholeFile] = []
        usual_secs = _LOCAL_ROLL_SECS if options.local else settings.message_timeout / 3
        self._roll_secs = options.roll_secs or usual_secs
        self._stall_tuples = 1 if settings.max_pending else _STALL_TUPLES
        self._roll_at = self._input_at = 0.0
        if not self.is_exact:
            options.check_time_to_ack(storm_conf)

    def _new_name(self) -> str:
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = file_name(self.component_name)[:100].lstrip("_")
        return f"{name}-{date}-{token_hex(8)}{self._ending}"

    def _stage(self, rows: Rows) -> Staged:
        values = pick(rows.values, rows.feed, self.options.fields or rows.feed.fields)
        return Staged(self._encoders[rows.feed.component, rows.feed.stream].lines(values))

    def collect(self, ids: list[Any], rows: Rows) -> None:
        lines, refused, starts_file = self._stage(rows)
        if not (ids := self.refuse(ids, rows.values, refused)):
            return
        if starts_file:
            with self.or_restart():
                self._seal() if self._pending else self._sync(finish=True)
        self._input_at = self._clock()
        if not (self._pending or self._files).size:
            self._roll_at = self._input_at + self._roll_secs
        if self._pending:
            with self.or_restart():
                self._write_pending(self._pending, ids, lines)
        else:
            self._write_eagerly(ids, lines)

    def process_timer(self) -> None:
        if not self._pending:
            self._sync_if_due()
        elif self._pending.size and (wait := self._roll_at - self._clock()) > 0:
            self.set_timer(wait)
        else:
            with self.or_restart():
                self._seal()

    def close(self) -> None:
        if self._pending:
            # If a checkpoint in progress has more of a file, only a restore can tell its length.
            later = {each.name: replace(each, is_sealed=False) for each in self._uncommitted}
            files = [each for each in self._committed if later.get(each.name, each) == each]
            self._abandon()
            for each in files:
                self._finish(each)
        elif self._files.syncs:  # a remote file holds only unacked lines, which are replayed
            self._files.commit(finish=True)

    # Writing before the ack

    def _write_eagerly(self, ids: list[Any], lines: bytes) -> None:
        files = self._files
        self.hold(ids)
        try:
            files.write(lines)
        except OSError as error:
            self._fail_held(error)
        if files.size >= self.options.roll_bytes:
            self._sync(finish=True)
        self.set_timer(_SYNC_SECS if files.syncs else min(_STALL_SECS, self._roll_secs))

    def _sync_if_due(self) -> None:
        now, files = self._clock(), self._files
        wait = self._roll_at - now
        if not files.syncs and len(self.held) >= self._stall_tuples:
            wait = min(wait, self._input_at + _STALL_SECS - now)
        if wait <= 0 or files.syncs:
            self._sync(finish=wait <= 0)
        if files.size:
            self.set_timer(wait)

    def _sync(self, finish: bool) -> None:
        try:
            self._files.commit(finish)
        except Exception as error:  # each of fsspec's file systems has errors of its own
            self._fail_held(error)
        self.ack_held()

    def _fail_held(self, error: Exception) -> None:
        self._files.abandon()
        held, self.held = self.held, []
        problem = redact(
            f"could not be written to {self.destination} ({type(error).__name__}: {error})"
        )
        self.runtime_context.error(f"Failed {len(held):,} tuples that {problem}")
        self.runtime_context.fail(held, Verdict.FAILED, f"It {problem}")

    # Finishing after the commit

    def _resume(self, restore: Restore) -> None:
        if isinstance(self._files, RemoteFiles):
            self._pending = CarriedFiles(self._new_name)
            return
        assert self.options.local
        tasks = len(tasks_of(self.context, self.component_name))
        self._pending = HiddenFiles(
            self.options.local, restore, self.runtime_context.task_index, tasks, self._new_name
        )

    def _write_pending(self, pending: PendingFiles, ids: list[Any], lines: bytes) -> None:
        self.retry(lambda: pending.write(lines))
        if pending.size >= self.options.roll_bytes:
            pending.seal()
        self.hold(ids, waiting_bytes=pending.bytes_in_memory)
        self.set_timer(self._roll_at - self._input_at)

    def prepare(self) -> Any:
        assert self._pending
        self._uncommitted = self._pending.prepare()
        return msgspec.msgpack.encode(self._uncommitted) if self._uncommitted else None

    def commit(self, prepared: Any, transaction: Transaction) -> None:
        files = msgspec.msgpack.decode(prepared, type=list[HiddenFile | WholeFile])
        # At a restore even the file in progress is finished, because no task will add to it.
        due = [each for each in files if each.is_sealed or not self._pending]
        for each in due:
            self.retry(partial(self._finish, each))
        self._uncommitted, self._committed = [], [each for each in files if each not in due]
        if due:
            self.runtime_context.request_checkpoint()  # which will no longer name these files

    def _finish(self, file: HiddenFile | WholeFile) -> None:
        if isinstance(file, HiddenFile):
            if problem := file.finish(is_whole=bool(self._pending)):
                self.runtime_context.error(problem)
            return
        try:
            self._files.put(file.name, file.data)
        except Exception as error:  # each of fsspec's file systems has errors of its own
            raise Outage(f"{type(error).__name__}: {error}") from None

    def _seal(self) -> None:
        if self._pending and self._pending.size:
            self._pending.seal()
            self.runtime_context.request_checkpoint()

    def _abandon(self) -> None:
        if self._pending:
            self._pending.abandon()
        self._pending, self._committed, self._uncommitted = None, [], []

    def create_operator(self) -> Processor:
        return _Operator(self)


class JsonLinesBolt(_RollingBolt[JsonLinesOptions]):
    """Writes an object for each input, as a line of a file."""

    options_type = JsonLinesOptions


class FileBolt(_RollingBolt[FileBoltOptions]):
    """Writes a record for each input, to files of JSON Lines, CSV, Parquet or text."""

    options_type = FileBoltOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        options = self.options
        self._ending = ending_of(options.format, options.compression)
        self._stager = stager_for(options.format)
        if options.compression and options.format != "parquet":
            compressor(options.compression)  # it raises if its library is missing
        super().initialize(storm_conf, context)

    def _stage(self, rows: Rows) -> Staged:
        options, (feed, values) = self.options, rows
        names = options.fields or feed.fields
        if options.record_field:
            records = records_in(rows, options.record_field, options.fields)
        elif options.format == "json":
            return super()._stage(rows)
        elif options.format == "text":
            records = records_in(rows, names[0], None)
        else:
            records = list(map(dict, map(zip, repeat(names), pick(values, feed, names))))
        return self._stager.stage(records)


class _Operator(SinkOperator):
    """Lets a file stay open from one checkpoint to the next."""

    component: _RollingBolt[Any]

    def restore(self, restore: Restore) -> None:
        with self.restart_on_error():
            self.component._abandon()
            super().restore(restore)
            self.component._resume(restore)

    def end_input(self) -> None:
        with self.restart_on_error():
            self.component._seal()

    def _on_written(self) -> None:
        """The bolt asks for another checkpoint only if it has finished a file."""
