"""Avro as Confluent frames it: a zero byte, the schema's id in four bytes, and the data.

The schemas come from a registry. An error of the registry says nothing about a record, so it is an
`Outage`, and is waited out. Only its answer that an id is unknown makes a record a bad one.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

from squall.connectors.sink import Outage
from squall.sdk.options import OptionError, import_extra

fastavro: Any = import_extra("fastavro", "avro")
confluent: Any = import_extra("confluent_kafka.schema_registry", "avro")

_PREFIX_BYTES = 5
_NO_SUCH_SCHEMA = 40403
_REFUSED_SCHEMA = 409, 422  # it is incompatible with earlier ones, or invalid
_RAW = "bytes", {"type": "bytes"}  # Confluent's serializers write these with no length
_CLIENT = {"timeout": 10, "max.retries": 0}  # the caller retries, and reports that it does


class _Known(NamedTuple):
    prefix: bytes
    schema: Any  # as fastavro has parsed it


class _Named:
    """The schemas that fastavro may ask for, by their names."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts

    def load(self, name: str) -> Any:
        return json.loads(self._texts[name])


class Registry:
    def __init__(
        self, url: str, properties: Mapping[str, Any], retry: Callable[[Callable[[], Any]], Any]
    ) -> None:
        """`retry` calls its argument until that raises no `Outage`."""
        try:
            self._client = confluent.SchemaRegistryClient({**_CLIENT, **properties, "url": url})
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"the schema registry's client refuses its options: {error}"
            ) from None
        self._retry = retry
        self._by_prefix: dict[bytes, Any] = {}
        self._by_subject: dict[str, _Known] = {}

    def _ask(self, request: Callable[..., Any], *arguments: Any) -> Any:
        def attempt() -> Any:
            try:
                return request(*arguments)
            except confluent.SchemaRegistryError as error:
                if error.error_code == _NO_SUCH_SCHEMA:
                    raise ValueError(f"the registry has no schema {arguments[0]}") from None
                if error.http_status_code in _REFUSED_SCHEMA:
                    problem = f"refuses the schema of {arguments[0]}: {error.error_message}"
                    raise OptionError(f"The registry {problem}") from None
                raise Outage(f"{error}, for {arguments[0]}") from None
            except Exception as error:  # of the network, TLS or a login
                raise Outage(f"{type(error).__name__}: {error}") from None

        return self._retry(attempt)

    def _parse(self, found: Any) -> Any:
        if found.schema_type not in (None, "AVRO"):
            raise ValueError(f"its schema is {found.schema_type}, and not Avro")
        texts, unread = {"": found.schema_str}, list(found.references or ())
        while unread:
            reference = unread.pop()
            other = self._ask(self._client.get_version, reference.subject, reference.version, True)
            texts[reference.name] = other.schema.schema_str
            unread += other.schema.references or ()
        try:
            return fastavro.schema.load_schema("", repo=_Named(texts))
        except Exception as error:  # fastavro raises many kinds
            raise ValueError(f"its schema is not valid Avro: {error!r}") from None

    def decode(self, data: bytes | None) -> Any:
        """Raises `ValueError` for a bad record. A tombstone stays None."""
        if data is None:
            return None
        if (schema := self._by_prefix.get(prefix := data[:_PREFIX_BYTES])) is None:
            if len(prefix) < _PREFIX_BYTES or prefix[0]:
                raise ValueError("it does not begin with a zero byte and a schema's id")
            found = self._ask(self._client.get_schema, int.from_bytes(prefix))
            schema = self._by_prefix[prefix] = self._parse(found)
        if schema in _RAW:
            return data[_PREFIX_BYTES:]
        try:
            return fastavro.schemaless_reader(BytesIO(data[_PREFIX_BYTES:]), schema)
        except Exception as error:  # fastavro raises many kinds
            problem = f"it does not fit the Avro schema {int.from_bytes(prefix)}: {error!r}"
            raise ValueError(problem) from None

    def encoder(self, subject: str, schema: Any) -> Callable[[Any], bytes | None]:
        """It registers `schema`. Given "latest", it takes the subject's latest one."""
        if subject not in self._by_subject:
            if schema == "latest":
                latest = self._ask(self._client.get_latest_version, subject)
                number, found = latest.schema_id, latest.schema
            else:
                found = confluent.Schema(_text_of(schema), "AVRO")
                number = self._ask(self._client.register_schema, subject, found)
            try:
                parsed = self._parse(found)
            except ValueError as error:  # no record is to blame
                raise OptionError(f"Cannot write with the subject {subject}: {error}") from None
            self._by_subject[subject] = _Known(number.to_bytes(_PREFIX_BYTES), parsed)
        return partial(_encode, self._by_subject[subject])


def _text_of(schema: Any) -> str:
    is_json = isinstance(schema, str) and schema.lstrip()[:1] in '{["'
    return str(schema) if is_json else json.dumps(schema)


def _encode(known: _Known, value: Any) -> bytes | None:
    """Raises `ValueError` for a value that does not fit, or that has a member the schema lacks."""
    if value is None:
        return None
    if known.schema in _RAW and isinstance(value, bytes):
        return known.prefix + value
    try:
        fastavro.validate(value, known.schema)  # the writer would cut a float to an integer
        fastavro.schemaless_writer(
            file := BytesIO(), known.schema, value, strict_allow_default=True
        )
    except Exception as error:  # fastavro raises many kinds
        text = " ".join(str(error).split())
        raise ValueError(f"it does not fit its Avro schema: {text}") from None
    return known.prefix + file.getvalue()
