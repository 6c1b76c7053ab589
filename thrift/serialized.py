"""What Java's ObjectOutputStream wrote, read as data. No class is loaded, and nothing runs."""

import io
from typing import Any

from javaobj.v2 import beans
from javaobj.v2.api import ObjectTransformer
from javaobj.v2.core import JavaStreamParser

from squall.stream.errors import InvalidTopologyError

MOST_BYTES = 256 << 10  # a ShellBolt takes 3 KB
_MOST_VIEWS = 8  # such as Collections.unmodifiableMap, one around another
_MOST_ANCESTORS = 16  # each object costs a step for each, and a stream may make them a cycle


def _decode(data: bytes) -> tuple[str, int]:
    """Java's modified UTF-8. javaobj's own decoder rejects U+D000 to U+D7FF, which is Hangul."""
    units = data.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass")
    text = units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text, len(text)


vars(beans)["decode_modified_utf8"] = _decode


class JavaObject:
    def __init__(self, instance: Any) -> None:
        if not isinstance(instance, beans.JavaInstance):
            raise InvalidTopologyError("is a serialized Java object that lacks one of its parts")
        self._instance = instance
        self.classes = _lineage(instance.classdesc)

    def field(self, name: str) -> Any:
        """That of the most basic class that has one. Storm 1 began many with an underscore."""
        values = (
            value
            for own in self._instance.field_data.values()
            for field, value in own.items()
            if field.name.removeprefix("_") == name
        )
        return next(values, None)

    def written(self) -> list[Any]:
        """What its own `writeObject` added, such as the items of a collection."""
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
    """Skipped whole, where javaobj would look for fields that were never written."""

    def load_from_blockdata(self, parser: Any, reader: Any, indent: int = 0) -> bool:
        return True


class _Guide(ObjectTransformer):
    outermost = "Java object"

    def create_instance(self, description: Any) -> Any:
        name = _lineage(description)[0]
        if self.outermost is _Guide.outermost:
            self.outermost = name
        external = description.data_type == beans.ClassDataType.OBJECT_ANNOTATION
        thrift = ".storm.generated." in name
        return _Opaque() if external or thrift else None  # type: ignore[no-untyped-call]


def deserialize(data: bytes) -> JavaObject:
    guide = _Guide()  # even the start of an object that is too large tells its class
    try:
        contents = JavaStreamParser(io.BytesIO(data[:MOST_BYTES]), [guide]).run()
        if len(data) > MOST_BYTES:
            raise EOFError
        return JavaObject(contents[0])
    except Exception as error:  # javaobj raises errors of every kind
        reason = "it ends early" if isinstance(error, EOFError | IndexError) else error
        if len(data) > MOST_BYTES:
            reason = f"it takes {len(data):,} bytes, and the limit is {MOST_BYTES:,}"
        raise InvalidTopologyError(
            f"is a serialized {guide.outermost} that cannot be read: {reason}"
        ) from None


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
    """A list, or the collection that this one is a view of."""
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
