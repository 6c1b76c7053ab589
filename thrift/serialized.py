"""Reads objects that Java's ObjectOutputStream wrote, as data. No class is loaded or run.

The bytes come from a client and are untrusted. Their size, the depth of a class hierarchy and the
nesting of collections are all limited, and `deserialize` turns any parser error into an
`InvalidTopologyError`.
"""

import io
import sys
from typing import Any

from squall.stream.errors import InvalidTopologyError

# javaobj imports numpy if it can. That would cost a daemon 14 MB, for a feature that we do not use.
_hides_numpy = "numpy" not in sys.modules
if _hides_numpy:
    sys.modules["numpy"] = None  # type: ignore[assignment]
try:
    from javaobj.v2 import beans
    from javaobj.v2.api import ObjectTransformer
    from javaobj.v2.core import JavaStreamParser
finally:
    if _hides_numpy:
        del sys.modules["numpy"]

MOST_BYTES = 256 << 10  # a ShellBolt takes 3 KB
_MAGIC, _NEW_OBJECT = b"\xac\xed\x00\x05", b"sr"
_MOST_VIEWS = 8  # nested wrappers, such as Collections.unmodifiableMap
# Parsing an object visits every ancestor, and a crafted stream can make them a cycle.
_MOST_ANCESTORS = 16


def _decode(data: bytes) -> tuple[str, int]:
    """Java's modified UTF-8. javaobj's own decoder rejects U+D000 to U+D7FF, which is Hangul."""
    units = data.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass")
    text = units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text, len(text)


vars(beans)["decode_modified_utf8"] = _decode


class JavaObject:
    """A deserialized object: the names of its class and ancestors, and its fields."""

    def __init__(self, instance: Any) -> None:
        if not isinstance(instance, beans.JavaInstance):
            raise InvalidTopologyError("is a serialized Java object that lacks one of its parts")
        self._instance = instance
        self.classes = _lineage(instance.classdesc)

    def field(self, name: str) -> Any:
        """The field's value. If several classes have it, the one nearest the base is used.

        A leading underscore is ignored, because many of Storm 1's field names have one.
        """
        values = (
            value
            for own in self._instance.field_data.values()
            for field, value in own.items()
            if field.name.removeprefix("_") == name
        )
        return next(values, None)

    def written(self) -> list[Any]:
        """The data that its `writeObject` method added, such as the items of a collection."""
        return [each for own in self._instance.annotations.values() for each in own]


def _lineage(description: Any) -> list[str]:
    """The names of a class and its ancestors, in that order."""
    names: list[str] = []
    while description is not None:
        if len(names) > _MOST_ANCESTORS:
            raise ValueError(f"a class has more than {_MOST_ANCESTORS} ancestors")
        names.append(description.name or "a proxy")
        description = description.super_class
    return names


class _Opaque(beans.JavaInstance):
    """An object whose content is skipped. javaobj would look for fields that were never written."""

    def load_from_blockdata(self, parser: Any, reader: Any, indent: int = 0) -> bool:
        return True


class _Transformer(ObjectTransformer):
    """Tells javaobj which objects to skip."""

    def create_instance(self, description: Any) -> Any:
        name = _lineage(description)[0]
        external = description.data_type == beans.ClassDataType.OBJECT_ANNOTATION
        thrift = ".storm.generated." in name
        return _Opaque() if external or thrift else None  # type: ignore[no-untyped-call]


def outermost_class(data: bytes) -> str:
    """The class's name is at the start, so it can be read even if the object cannot."""
    if not data.startswith(_MAGIC):
        raise InvalidTopologyError("is not a serialized Java object")
    name = data[8 : 8 + int.from_bytes(data[6:8])] if data[4:6] == _NEW_OBJECT else b""
    return name.replace(b"\0", b"").decode(errors="replace").strip() or "java.lang.Object"


def deserialize(data: bytes) -> JavaObject:
    if len(data) > MOST_BYTES:
        raise InvalidTopologyError(f"takes {len(data):,} bytes, and the limit is {MOST_BYTES:,}")
    try:
        return JavaObject(JavaStreamParser(io.BytesIO(data), [_Transformer()]).run()[0])
    except Exception as error:  # javaobj raises errors of every kind
        reason = "it ends early" if isinstance(error, EOFError | IndexError) else error
        raise InvalidTopologyError(f"cannot be read: {reason}") from None


def text(value: Any) -> str:
    if not isinstance(value, beans.JavaString):
        raise InvalidTopologyError("is a serialized Java object that lacks one of its strings")
    return str(value)


def texts(value: Any) -> tuple[str, ...]:
    """The strings of an array or a list, or the keys and values of a map in turn."""
    for _ in range(_MOST_VIEWS):
        if isinstance(value, list):
            return tuple(map(text, value))
        value = _contents(JavaObject(value))
    raise InvalidTopologyError("is a serialized Java object whose strings cannot be found")


def _contents(collection: JavaObject) -> Any:
    """The collection's items as a list, or the collection that it wraps."""
    names = " ".join(collection.classes)
    if "ImmutableMap$SerializedForm" in names:  # Guava's
        keys, values = collection.field("keys"), collection.field("values")
        if isinstance(keys, list) and isinstance(values, list):
            return [each for pair in zip(keys, values, strict=False) for each in pair]
    if "java.util." not in names:
        raise InvalidTopologyError(
            f"keeps its strings in a {collection.classes[0]}. Use a HashMap or an ArrayList."
        )
    if "$SingletonMap" in names:
        return [collection.field("k"), collection.field("v")]
    items = [each for each in collection.written() if not isinstance(each, beans.BlockData)]
    return collection.field("m") or (items[:-2] if "ConcurrentHashMap" in names else items)
