"""Converts Kafka's records to tuples' values and back, a whole column at a time for speed."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, repeat
from typing import TYPE_CHECKING, Any

import msgspec

from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import Format, KafkaSpoutOptions
from squall.stream.python_values import strict_json

if TYPE_CHECKING:
    from squall.connectors.formats.avro import Registry

Record = Any  # confluent_kafka.Message
Row = tuple[Any, ...]
UNREADABLE = ValueError, RecursionError
_PARSE = msgspec.json.Decoder().decode
_WRITE = msgspec.json.Encoder(decimal_format="number").encode


def position_of(record: Record) -> tuple[Partition, int]:
    return (record.topic(), record.partition()), record.offset()


def name_of(record: Record) -> str:
    return f"offset {record.offset()} of partition {record.partition()} of {record.topic()}"


def _text(data: bytes) -> str:
    """Bytes that are not UTF-8 become lone surrogates, which `_bytes_of` turns back."""
    return data.decode(errors="surrogateescape")


def _read(column: list[Any], how: Format, registry: "Registry | None" = None) -> list[Any]:
    if how == "avro":
        assert registry
        return list(map(registry.decode, column))
    if how == "bytes":
        return column
    # The slow decoders accept more: invalid UTF-8, and in JSON a byte order mark and NaN.
    quick, slow = (bytes.decode, _text) if how == "text" else (_PARSE, json.loads)
    try:
        return list(map(quick, column))
    except (TypeError, *UNREADABLE):
        return [None if each is None else slow(each) for each in column]


def _members(objects: list[Any], names: Sequence[str]) -> list[Iterable[Any]]:
    if set(map(type, objects)) != {dict}:
        objects = [{} if each is None else each for each in objects]
        if not set(map(type, objects)) <= {dict}:
            raise ValueError("its value is not a JSON object or an Avro record")
    return [map(dict.get, objects, repeat(name)) for name in names]


def _timestamp(record: Record) -> int | None:
    kind, millis = record.timestamp()
    return millis if kind and millis >= 0 else None


def _headers(record: Record) -> list[list[str | None]]:
    try:
        headers = record.headers() or ()
    except SystemError as error:  # how the client says that a name is not UTF-8
        raise ValueError(f"it has a header whose name is not text: {error.__cause__}") from None
    return [[name, None if value is None else _text(value)] for name, value in headers]


def column_of(records: Sequence[Record], part: str) -> list[Any]:
    return list(map(getattr(type(records[0]), part), records)) if records else []


def runs_of(records: Sequence[Record]) -> Iterator[tuple[Partition, int, int]]:
    """Each stretch of records from one partition, with its start and end among them."""
    topics, labels, end = column_of(records, "topic"), column_of(records, "partition"), 0
    if topics and topics.count(topics[0]) < len(topics):
        labels = list(zip(topics, labels, strict=True))
    for _, run in groupby(labels):
        first, end = end, end + len(list(run))
        yield position_of(records[first])[0], first, end


def columns_of(
    records: Sequence[Record],
    options: KafkaSpoutOptions,
    topic_ids: Mapping[str, str],
    registry: "Registry | None",
) -> list[list[Any]]:
    """Raises one of `UNREADABLE` if any of the records cannot be decoded."""
    columns: list[Iterable[Any]] = []
    formats = {"key": options.key_format, "value": options.value_format}
    for field in options.fields:
        if field in ("timestamp", "headers"):
            columns.append(map(_timestamp if field == "timestamp" else _headers, records))
        elif field == "topic_id":
            columns.append(map(topic_ids.__getitem__, column_of(records, "topic")))
        else:
            columns.append(_read(column_of(records, field), formats.get(field, "bytes"), registry))
    if options.json_fields:
        how: Format = "avro" if options.value_format == "avro" else "json"
        columns += _members(_read(column_of(records, "value"), how, registry), options.json_fields)
    return list(map(list, columns))


def rows_of(
    records: Sequence[Record],
    options: KafkaSpoutOptions,
    topic_ids: Mapping[str, str],
    registry: "Registry | None" = None,
) -> list[Row]:
    return list(zip(*columns_of(records, options, topic_ids, registry), strict=True))


def parts_of(record: Record) -> dict[str, Any]:
    """The whole record as plain values, from which `serialize` gives the same bytes again."""
    parts = {part: getattr(record, part)() for part in ("topic", "partition", "offset")}
    parts["key"], parts["value"] = _read([record.key(), record.value()], "text")
    try:
        return parts | {"headers": _headers(record)}
    except ValueError:
        return parts | {"headers": []}


def json_of(column: list[Any]) -> list[bytes]:
    """`strict_json` of each value. The usual column is done without a Python call for each."""
    with suppress(TypeError, ValueError):
        texts = list(map(_WRITE, column))
        if b"NaN" not in (joined := b"".join(texts)) and b"Infinity" not in joined:
            return texts
    return list(map(strict_json, column))


def _bytes_of(value: Any) -> bytes | None:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return value if isinstance(value, bytes | None) else json_of([value])[0]


def serialize(column: list[Any], quote_text: bool = False) -> list[Any]:
    """Text in UTF-8, bytes and nulls as they are, and all else as JSON."""
    kinds = set(map(type, column))
    if kinds.isdisjoint((bytes, type(None))) and (quote_text or str not in kinds):
        return json_of(column)
    if kinds == {str}:
        with suppress(UnicodeError):
            return list(map(str.encode, column))
    write: Callable[[Any], Any] = _quoted if quote_text else _bytes_of
    return list(map(write, column))


def _quoted(value: Any) -> bytes | None:
    return json_of([value])[0] if isinstance(value, str) else _bytes_of(value)
