"""What a task of `FileSpout` saves in a checkpoint, and what format 1 stored before those.

A snapshot is a dict of JSON values, and a restore gets those of all tasks merged into one:

- `job`: the run whose spans the positions hold, or None. Every snapshot has this key.
- `glob PATTERN`: the two times of a `Glob`.
- `log NAME`: a `Position`, packed and compressed. It is packed again only when it has changed.
- `line ID`: a row that format 1 stored because it kept failing, and that is not yet emitted.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from squall.connectors.files import names
from squall.connectors.files.listing import Glob
from squall.connectors.files.log import Log, Position
from squall.state.store import codec

Row = tuple[str, str, str]  # line, id and path


class Saved(Struct):
    job: str | None = None
    globs: dict[str, Glob] = {}
    logs: dict[str, Position] = {}
    lines: list[Row] = []


class Snapshots:
    def __init__(self, globs: Iterable[Glob], job: str | None) -> None:
        self._values: dict[str, Any] = {f"glob {each.pattern}": list(each[1:]) for each in globs}
        self._values["job"] = job

    def update(self, log: Log) -> None:
        packed = codec.pack(msgspec.to_builtins(log.position, builtin_types=[bytes]))
        self._values[f"log {log.name}"] = b64encode(zlib.compress(packed, 1)).decode()

    def forget(self, log: Log) -> None:
        self._values.pop(f"log {log.name}", None)

    def take(self, lines: Iterable[Row]) -> dict[str, Any]:
        return self._values | {f"line {row[1]}": row for row in lines}


def _of_kind(values: Mapping[str, Any], kind: str) -> Iterator[tuple[str, Any]]:
    prefix = f"{kind} "
    return ((key[len(prefix) :], each) for key, each in values.items() if key.startswith(prefix))


def load(values: Mapping[str, Any]) -> Saved | None:
    """None if the spout has never been in a checkpoint."""
    if "job" not in values:
        return None
    logs = {
        name: msgspec.convert(codec.unpack(zlib.decompress(b64decode(text))), Position)
        for name, text in _of_kind(values, "log")
    }
    globs = {pattern: Glob(pattern, *times) for pattern, times in _of_kind(values, "glob")}
    return Saved(values["job"], globs, logs, [tuple(row) for _, row in _of_kind(values, "line")])


def load_format_1(values: Mapping[str, Any], now_ns: int) -> Saved:
    saved = Saved()
    for pattern, newest in _of_kind(values, "glob"):
        saved.globs[pattern] = Glob(pattern, newest, values.get(f"since {pattern}", now_ns))
    for name, stored in _of_kind(values, "log"):
        position = saved.logs[name] = msgspec.convert(stored, Position)
        if not position.origin:  # release 0.1 stored none of these three
            position.origin = names.without_suffix(position.path)
            position.rotated = position.origin != position.path and Path(position.origin).exists()
            position.family = position.head.family
    for line_id, (line, _, path) in _of_kind(values, "line"):
        saved.lines.append((line, line_id, path))
        # An earlier line may have held the position back, so that this one would be read again.
        name, end = line_id.split("-")[:2]
        if name in saved.logs and int(end) >= saved.logs[name].offset:
            saved.logs[name].skipped.append(int(end))
    return saved
