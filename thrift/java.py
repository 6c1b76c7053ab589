"""Works out what a topology's Java objects are: a shell command, a stock class, or Java code.

No Java runs. Storm's wrapper bolts are unwrapped first. A ShellSpout or ShellBolt then gives its
command and environment. Whatever is neither that nor a stock class, or cannot be read, needs a JVM.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import (
    DRPC_SPOUT,
    FLUX_SHELLS,
    JOIN_RESULT,
    PARTIAL_KEY,
    SHELLS,
    SIGNATURES,
    without_package,
)
from squall.stream.topology import Role

if TYPE_CHECKING:  # javaobj is slow to import, and most topologies hold no Java object
    from squall.thrift.serialized import JavaObject

COORDINATED_BOLT = "coordination.CoordinatedBolt"
# Storm's wrapper bolts, each with the field that holds the wrapped bolt.
_WRAPPERS = {
    "topology.BasicBoltExecutor": "bolt",
    "drpc.KeyedFairBolt": "delegate",
    COORDINATED_BOLT: "delegate",
}
_MOST_WRAPPERS = 8
_WRAPPED_FIELDS = "bolt", "delegate", "spout", "statefulWindowedBolt"  # in any wrapper of Storm's
_ARGUMENT_FIELDS = {DRPC_SPOUT: "function", JOIN_RESULT: "returnComponent"}
# Storm's own subclasses that only declare streams and conf. They are not in the uploaded jar.
_DECLARE_ONLY = {*FLUX_SHELLS.values(), "clojure.RichShellSpout", "clojure.RichShellBolt"}


class Code(NamedTuple):
    """What one component runs."""

    stock: str | None
    argv: tuple[str, ...]  # the command, or the stock class's arguments
    environment: tuple[tuple[str, str], ...] = ()
    subclasses: tuple[str, ...] = ()  # the user's own subclasses of ShellSpout or ShellBolt
    # A CoordinatedBolt does not pass PrepareRequest's `id` stream on to the wrapped bolt.
    ignores_id_stream: bool = False
    class_name: str = ""  # to show if the JVM runs it
    needs_jvm: bool = False
    is_coordinated: bool = False  # it is inside a CoordinatedBolt
    function: str | None = None  # if it is a DRPCSpout, perhaps subclassed or wrapped
    is_stateful: bool = False  # it is inside a StatefulBoltExecutor


def named_code(role: Role, java_object: Any) -> Code:
    class_name = java_object.full_class_name
    name = without_package(class_name)
    if name != SHELLS[role] and name not in SIGNATURES:
        return Code(None, (), class_name=class_name, needs_jvm=True)
    return Code(name if name in SIGNATURES else None, _words(java_object), class_name=class_name)


def _words(java_object: Any) -> tuple[str, ...]:
    words = tuple(argument.string_arg for argument in java_object.args_list)
    if None in words:
        raise InvalidTopologyError(
            f"uses {java_object.full_class_name}, whose arguments must be strings"
        )
    return words


def serialized_code(role: Role, data: bytes) -> Code:
    from squall.thrift.serialized import JavaObject, deserialize, outermost_class, text

    class_name = outermost_class(data)
    is_stateful = without_package(class_name) == "topology.StatefulBoltExecutor"
    with suppress(InvalidTopologyError):
        found, ignores_id_stream, is_coordinated = deserialize(data), False, False
        innermost = _innermost(found)
        class_name = innermost.classes[0]
        is_drpc = DRPC_SPOUT in map(without_package, innermost.classes)
        for _ in range(_MOST_WRAPPERS):
            if field := _WRAPPERS.get(wrapper := without_package(found.classes[0]) or ""):
                is_coordinated |= wrapper == COORDINATED_BOLT
                ignores_id_stream |= found.field("idStreamSpec") is not None
                found = JavaObject(found.field(field))
        return _unwrapped(role, found)._replace(
            ignores_id_stream=ignores_id_stream,
            class_name=class_name,
            is_coordinated=is_coordinated,
            function=text(innermost.field("function")) if is_drpc else None,
            is_stateful=is_stateful,
        )
    return Code(None, (), class_name=class_name, needs_jvm=True, is_stateful=is_stateful)


def _innermost(found: "JavaObject") -> "JavaObject":
    from squall.thrift.serialized import JavaObject

    with suppress(InvalidTopologyError):
        for _ in range(_MOST_WRAPPERS):
            if without_package(found.classes[0]):
                found = JavaObject(next(filter(None, map(found.field, _WRAPPED_FIELDS)), None))
    return found


def _unwrapped(role: Role, found: "JavaObject") -> Code:
    from squall.thrift.serialized import text, texts

    lineage = [without_package(each) for each in found.classes]
    if SHELLS[role] in lineage:
        below = found.classes[: lineage.index(SHELLS[role])]
        pairs = () if found.field("env") is None else texts(found.field("env"))
        return Code(
            None,
            texts(found.field("command")),
            tuple(zip(pairs[::2], pairs[1::2], strict=False)),
            tuple(each for each in below if without_package(each) not in _DECLARE_ONLY),
        )
    stock = lineage[0]
    if stock not in SIGNATURES:
        return Code(None, (), needs_jvm=True)
    field = _ARGUMENT_FIELDS.get(stock)
    return Code(stock, (text(found.field(field)),) if field else ())


def partial_key_fields(grouping: Any) -> tuple[str, ...] | None:
    """The fields of a plain PartialKeyGrouping. None for any other custom grouping."""
    if grouping.custom_object is not None:
        is_plain = without_package(grouping.custom_object.full_class_name) == PARTIAL_KEY
        return _words(grouping.custom_object) if is_plain else None
    from squall.thrift.serialized import JavaObject, deserialize, outermost_class, texts

    if without_package(outermost_class(grouping.custom_serialized)) == PARTIAL_KEY:
        with suppress(InvalidTopologyError):
            found = deserialize(grouping.custom_serialized)
            parts = filter(None, map(found.field, ["assignmentCreator", "targetSelector"]))
            owners = {JavaObject(each).classes[0].partition("$")[0] for each in parts}
            if owners <= {found.classes[0]}:
                fields = found.field("fields")
                return () if fields is None else texts(JavaObject(fields).field("fields"))
    return None
