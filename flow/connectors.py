"""What a flow reads and writes. Each class names the spout or bolt that does it.

A path, server or URL that is left out comes from the topology's conf, so that `-c` can set it.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal, TypeVar, overload

from squall.connectors.formats.names import format_of
from squall.flow.plan.checks import function_of
from squall.flow.plan.steps import Reader, Sink, Source, Writer

T = TypeVar("T", covariant=True)
Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Names = str | Sequence[str]
Record = dict[str, Any]


def _absolute(path: Path) -> str:
    """Tasks run in a folder of their own, so a relative path would mean something else there."""
    text = os.fspath(path)
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111


def _label(path: Path) -> str:
    """The last part of the path that says something, such as `orders` of `/orders/*.csv`."""
    parts = PurePosixPath(os.fspath(path)).parts
    stems = (re.split(r"[.*?\[]", each)[0] for each in reversed(parts))
    return next((each for each in stems if each.strip("/_-")), "files")


class Files(Source[T], Sink):
    """Files to read, or a folder to write to. `options` are those of `FileSpout` or `FileBolt`."""

    keeps_order = False

    @overload
    def __init__(
        self: "Files[str]", path: Paths | None, format: Literal["text"], **options: Any
    ) -> None: ...

    @overload
    def __init__(self: "Files[str]", *, format: Literal["text"], **options: Any) -> None: ...

    @overload
    def __init__(
        self: "Files[Record]",
        path: Paths | None,
        format: Literal["json", "csv", "parquet"],
        **options: Any,
    ) -> None: ...

    @overload
    def __init__(
        self: "Files[Any]", path: Paths | None = None, format: str | None = None, **options: Any
    ) -> None: ...

    def __init__(
        self, path: Paths | None = None, format: str | None = None, **options: Any
    ) -> None:
        """By default the name's ending tells the format. A folder without one gets JSON Lines.
        With no `path`, it is the conf's `file.path`, or to write `file.out.folder`."""
        paths = [path] if isinstance(path, str | os.PathLike) else list(path or ())
        self.label = _label(paths[0]) if paths else ""
        self._paths, self._format, self._options = list(map(_absolute, paths)), format, options
        if isinstance(types := options.get("types"), dict):
            options["types"] = {
                k: each.__name__.lower() if isinstance(each, type) else each
                for k, each in types.items()
            }

    def reader(self) -> Reader:
        options = {"path": self._paths or None, "format": self._format or "auto", **self._options}
        return Reader("FileSpout", options, is_parallel=True, ends=True)

    def writer(self) -> Writer:
        folder = self._paths[0] if len(self._paths) == 1 else self._paths or None
        named = format_of(folder) if isinstance(folder, str) else None
        options = {
            "folder": folder,
            "format": self._format or named or "json",
            "record_field": "record",
        }
        return Writer("FileBolt", options | self._options, {"record": None})


class Kafka(Source[T], Sink):
    """A topic. `options` are those of `KafkaSpout` or `KafkaBolt`."""

    @overload
    def __init__(
        self: "Kafka[str]",
        servers: Names | None,
        topic: Names,
        format: Literal["text"],
        *,
        key: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None: ...

    @overload
    def __init__(
        self: "Kafka[Any]",
        servers: Names | None = None,
        topic: Names | None = None,
        format: Literal["json", "text", "bytes", "avro"] = "json",
        *,
        key: Callable[[Any], Any] | None = None,
        value: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None: ...

    def __init__(
        self,
        servers: Names | None = None,
        topic: Names | None = None,
        format: str = "json",
        *,
        key: Callable[[Any], Any] | None = None,
        value: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        """A record that is read is a message's value, or a dict if `fields` names several parts.
        To write, `key` and `value` may pick the message's key and value from each record.
        With no `servers`, they are the conf's `kafka.bootstrap.servers`."""
        self.label = topic if isinstance(topic, str) else "".join((topic or ())[:1])
        self._topic, self._format = topic, format
        self._key = key and function_of(key, "key", "a record")
        self._value = value and function_of(value, "value", "a record")
        self._options = {"bootstrap_servers": servers, **options}

    def reader(self) -> Reader:
        options = {"topics": self._topic, "fields": ["value"], "value_format": self._format}
        return Reader("KafkaSpout", options | self._options, is_parallel=True, ends=False)

    def writer(self) -> Writer:
        options = {
            "topic": self._topic,
            "value_field": "value",
            "quote_text": self._format == "json",
        }
        options |= {"value_schema": "latest"} if self._format == "avro" else {}
        fields = {"value": self._value} | ({"key": self._key} if self._key else {})
        return Writer("KafkaBolt", options | self._options, fields, is_keyed=bool(self._key))


class Sql(Source[Record], Sink):
    """A table. `options` are those of `SqlSpout` or `SqlBolt`."""

    def __init__(self, url: str | None = None, table: str | None = None, **options: Any) -> None:
        """It is read once, or polled if `poll_by` names a rising column. With `key`, the columns
        of a unique key, a write is an upsert. With no `url`, it is the conf's `sql.url`, or to read
        `sql.read.url`."""
        self.label, self._options = str(table or ""), {"url": url, "table": table, **options}

    def reader(self) -> Reader:
        ends = not self._options.get("poll_by")
        return Reader("SqlSpout", self._options, is_parallel=False, ends=ends)

    def writer(self) -> Writer:
        options = {"record_field": "record"} | self._options
        return Writer("SqlBolt", options, {"record": None}, is_keyed=bool(options.get("key")))


class Iterated(Source[T]):
    """A Python iterable, or a function that returns one."""

    def __init__(self, items: Any, may_grow: bool = False) -> None:
        self.items, self.may_grow = items, may_grow
        self.label = getattr(items, "__name__", type(items).__name__)

    def reader(self) -> Reader:
        return Reader("", {}, is_parallel=False, ends=True)
