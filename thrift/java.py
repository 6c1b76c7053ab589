"""Works out what a topology's Java objects should run: a shell command, or a stock class.

No Java runs. Storm's wrapper bolts are unwrapped first. A ShellSpout or ShellBolt then gives its
command and environment, and any other class must be one of Squall's stock classes.
"""

from typing import Any, NamedTuple

from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import (
    DRPC_SPOUT,
    FLUX_SHELLS,
    JOIN_RESULT,
    PARTIAL_KEY,
    SHELLS,
    stock_name,
    without_package,
)
from squall.stream.topology import Role
from squall.thrift.serialized import JavaObject, deserialize, text, texts

COORDINATED_BOLT = "coordination.CoordinatedBolt"
# Storm's wrapper bolts, each with the field that holds the wrapped bolt.
_WRAPPERS = {
    "topology.BasicBoltExecutor": "bolt",
    "drpc.KeyedFairBolt": "delegate",
    COORDINATED_BOLT: "delegate",
}
_MOST_WRAPPERS = 8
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


def named_code(role: Role, java_object: Any) -> Code:
    class_name = java_object.full_class_name
    is_shell = without_package(class_name) == SHELLS[role]
    return Code(None if is_shell else stock_name(class_name), _words(java_object))


def _words(java_object: Any) -> tuple[str, ...]:
    words = tuple(argument.string_arg for argument in java_object.args_list)
    if None in words:
        raise InvalidTopologyError(
            f"uses {java_object.full_class_name}, whose arguments must be strings"
        )
    return words


def serialized_code(role: Role, data: bytes) -> Code:
    found, ignores_id_stream = deserialize(data), False
    for _ in range(_MOST_WRAPPERS):
        if field := _WRAPPERS.get(without_package(found.classes[0]) or ""):
            ignores_id_stream |= found.field("idStreamSpec") is not None
            found = JavaObject(found.field(field))
    return _unwrapped(role, found)._replace(ignores_id_stream=ignores_id_stream)


def _unwrapped(role: Role, found: JavaObject) -> Code:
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
    stock = stock_name(found.classes[0])
    field = _ARGUMENT_FIELDS.get(stock)
    return Code(stock, (text(found.field(field)),) if field else ())


def partial_key_fields(grouping: Any) -> tuple[str, ...]:
    """The fields of a PartialKeyGrouping. Any other custom grouping is refused."""
    if grouping.custom_object is not None:
        _check_grouping(grouping.custom_object.full_class_name)
        return _words(grouping.custom_object)
    found = deserialize(grouping.custom_serialized)
    _check_grouping(found.classes[0])
    for part in map(found.field, ["assignmentCreator", "targetSelector"]):
        if part is not None:
            _check_grouping(JavaObject(part).classes[0].partition("$")[0])
    fields = found.field("fields")
    return () if fields is None else texts(JavaObject(fields).field("fields"))


def _check_grouping(class_name: str) -> None:
    if without_package(class_name) != PARTIAL_KEY:
        raise InvalidTopologyError(f"is the Java class {class_name}, and Squall has no JVM")
