"""A bolt that writes rolling files of JSON Lines."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import starmap
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from squall.cluster.host.files import file_name
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.settings.masking import redact
from squall.connectors.files.outputs import Files, LocalFiles, RemoteFiles
from squall.connectors.sink import Row, Sink
from squall.runtime.tuples import Tuples
from squall.sdk.component import any_parameter_names
from squall.sdk.options import Feed, OptionError, Options, feeds_of
from squall.stream.python_values import strict_json

_SYNC_SECS = 0.02  # lines are collected for this long, and share one fsync
_LOCAL_ROLL_SECS = 300.0
# If the input pauses for this long with this many tuples unacked, the spout is probably waiting for
# their acks, so a remote file is finished early.
_STALL_SECS, _STALL_TUPLES = 0.25, 5000


class JsonLinesOptions(Options, frozen=True, kw_only=True):
    prefix = "jsonl"

    folder: Annotated[
        str | None, "An absolute path, or a URL of fsspec's such as `s3://BUCKET/FOLDER`."
    ] = None
    fields: Annotated[list[str] | None, "The fields to write. Unset: all of them."] = None
    roll_bytes: Annotated[int, Meta(ge=1), "A file is finished at this size."] = 64 << 20
    roll_secs: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        "Or at this age. Unset: 300 on a local disk, and elsewhere a third of the message timeout.",
    ] = None
    storage: Annotated[
        dict[str, Any], "fsspec's options for the file system, such as `endpoint_url`."
    ] = {}

    @property
    def local(self) -> Path | None:
        scheme, is_url, rest = (self.folder or "").strip().partition("://")
        if is_url and scheme not in ("file", "local"):
            return None
        return Path(rest if is_url else scheme).expanduser()

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        self.need("folder")
        if self.local and not self.local.is_absolute():
            raise OptionError(
                f"folder must be absolute, or {self.folder} would be removed with the topology"
            )
        for feed in feeds:
            feed.positions(self.fields or (), "fields")
        if len(set(self.fields or ())) < len(self.fields or ()):
            raise OptionError(f"fields names a field twice: {self.fields}")
        settings = parse(TopologySettings, dict(conf))
        longest = settings.message_timeout / 2
        if not self.local and settings.timeouts and (self.roll_secs or 0) > longest:
            raise OptionError(
                f"roll_secs can be {longest:g} at most, half of topology.message.timeout.secs: "
                "on this file system tuples are acked only when their file is finished"
            )


class Encoder:
    """Writes each row as `strict_json` would, but the usual batch in a single call."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = fields
        self._encode = msgspec.json.Encoder(decimal_format="number").encode_lines
        names = {f"field{number}": each for number, each in enumerate(fields)}
        try:  # structs are encoded twice as fast as dicts
            self._record: Any = msgspec.defstruct("Record", list(names), rename=names, gc=False)
        except ValueError:  # a name that needs escaping
            self._record = lambda *row: dict(zip(fields, row, strict=True))

    def lines(self, rows: Sequence[Row]) -> bytes:
        with suppress(TypeError, ValueError):
            lines = self._encode(list(starmap(self._record, rows)))
            if b"NaN" not in lines and b"Infinity" not in lines:
                return lines
        return b"".join(map(self._line, rows))

    def _line(self, row: Row) -> bytes:
        with suppress(TypeError):  # so that times are spelled as in the other lines
            row = msgspec.to_builtins(row, builtin_types=[Decimal])
        return strict_json(dict(zip(self.fields, row, strict=True))) + b"\n"


class JsonLinesBolt(Sink[JsonLinesOptions]):
    """Writes an object for each input, and acks it when it is durable."""

    options_type = JsonLinesOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        options, settings = self.options, parse(TopologySettings, storm_conf)
        self._clock = self.runtime_context.clock
        self._feeds = {
            (feed.component, feed.stream): (feed, Encoder(options.fields or feed.fields))
            for feed in feeds_of(context)
        }
        self._files: Files = (
            LocalFiles(options.local, self._new_name)
            if options.local
            else RemoteFiles(str(options.folder).strip(), options.storage, self._new_name)
        )
        usual_secs = _LOCAL_ROLL_SECS if options.local else settings.message_timeout / 3
        self._roll_secs = options.roll_secs or usual_secs
        self._stall_tuples = 1 if settings.max_pending else _STALL_TUPLES
        self._unacked: list[Any] = []
        self._roll_at = self._input_at = 0.0

    def _new_name(self) -> str:
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return f"{file_name(self.component_name)[:100].lstrip('_')}-{date}-{token_hex(8)}.jsonl"

    def process_all(self, tups: Tuples) -> None:
        feed, encoder = self._feeds[tups.component, tups.stream]
        ids, rows = self.rows_of(tups, feed, encoder.fields)
        if not rows:
            return
        lines, files = encoder.lines(rows), self._files
        self._unacked += ids
        self._input_at = self._clock()
        if not files.size:
            self._roll_at = self._input_at + self._roll_secs
        try:
            files.write(lines)
        except OSError as error:
            self._fail_unacked(error)
        if files.size >= self.options.roll_bytes:
            self._commit(finish=True)
        self.set_timer(_SYNC_SECS if files.syncs else min(_STALL_SECS, self._roll_secs))

    def process_timer(self) -> None:
        now, files = self._clock(), self._files
        wait = self._roll_at - now
        if not files.syncs and len(self._unacked) >= self._stall_tuples:
            wait = min(wait, self._input_at + _STALL_SECS - now)
        if wait <= 0 or files.syncs:
            self._commit(finish=wait <= 0)
        if files.size:
            self.set_timer(wait)

    def _commit(self, finish: bool) -> None:
        try:
            self._files.commit(finish)
        except Exception as error:  # each of fsspec's file systems has errors of its own
            self._fail_unacked(error)
        self.ack_all(self._unacked)
        self._unacked = []

    def _fail_unacked(self, error: Exception) -> None:
        self._files.abandon()
        self.runtime_context.error(
            redact(
                f"Failed {len(self._unacked):,} tuples that could not be written to "
                f"{self.options.folder} ({type(error).__name__}: {error})"
            )
        )
        self.fail_all(self._unacked)
        self._unacked = []

    def close(self) -> None:
        if self._files.syncs:  # a remote file holds only unacked lines, which are replayed
            self._files.commit(finish=True)
