"""A Flux file's `components`: the Java objects that are only data, as lists, maps and text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from squall.projects.flux.file import NEEDS_FLUX, Bean, Object, convert
from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import without_package

_MAPS = {f"java.util.{name}" for name in ("HashMap", "LinkedHashMap", "TreeMap", "Properties")}
_LISTS = {"java.util.ArrayList", "java.util.LinkedList", "java.util.HashSet"}
_SCALARS = {
    "java.lang.String": str,
    "java.lang.Integer": int,
    "java.lang.Long": int,
    "java.lang.Double": float,
    "java.lang.Boolean": bool,
}
_MOST_REFERENCES = 10_000  # each reference is expanded anew, so they can multiply
_DESCRIBED = (
    *("org.apache.storm.kafka.spout.", "org.apache.storm.kafka.bolt.", "java.util.regex.Pattern"),
    *(f"org.apache.storm.flux.{each}.OnlyValueRecordTranslator" for each in ("examples", "test")),
)

Call = tuple[str, list[Any]]


@dataclass(frozen=True, repr=False)  # its arguments may hold passwords
class Described:
    """How Flux would build an object of Storm's Kafka client. `kafka.py` interprets this."""

    class_name: str
    factory: str | None
    arguments: list[Any]
    calls: list[Call]


class Objects:
    """Builds a component only when it is referred to, so unused ones may be of any class."""

    def __init__(self, beans: list[Bean]) -> None:
        self._beans = {each.id: each for each in beans}
        self._building: list[str] = []
        self._references = 0
        self._describes = False

    def of_kafka(self, definition: Object) -> tuple[list[Any], list[Call]]:
        """The arguments and calls of a Kafka class. Only these may hold `Described` objects."""
        self._describes = True
        try:
            return self.arguments(definition), list(self.calls(definition))
        finally:
            self._describes = False

    def arguments(self, definition: Object) -> list[Any]:
        if definition.factory:
            raise InvalidTopologyError(
                f"is made by the Java method {definition.factory}, {NEEDS_FLUX}"
            )
        return list(map(self._resolved, definition.constructor_args or []))

    def calls(self, definition: Object) -> Iterator[Call]:
        """Each method and its arguments, in Flux's order. A property is a call to its setter."""
        for each in definition.properties or []:
            value = each.value if each.ref is None else self._built(each.ref)
            yield f"set{each.name[:1].upper()}{each.name[1:]}", [value]
        for method in definition.config_methods or []:
            yield method.name, list(map(self._resolved, method.args or []))

    def _resolved(self, argument: Any) -> Any:
        match argument:
            case {"ref": name} if len(argument) == 1:
                return self._built(str(name))
            case {"reflist": [*names]} if len(argument) == 1:
                return [self._built(str(name)) for name in names]
        return argument

    def _built(self, name: str) -> Any:
        self._references += 1
        if self._references > _MOST_REFERENCES or len(self._building) > 50:
            raise InvalidTopologyError("has references that are too many or too deep")
        if name not in self._beans:
            raise InvalidTopologyError(f"refers to [{name}], which is not among `components`")
        if name in self._building:
            raise InvalidTopologyError(f"refers to [{name}] again, in a circle")
        self._building.append(name)
        try:
            return self._build(self._beans[name])
        except InvalidTopologyError as error:
            raise InvalidTopologyError(f"refers to component [{name}], which {error}") from None
        finally:
            self._building.pop()

    def _build(self, bean: Bean) -> Any:
        if self._describes and bean.class_name.startswith(_DESCRIBED):
            given = (bean.factory_args if bean.factory else bean.constructor_args) or []
            arguments = list(map(self._resolved, given))
            return Described(bean.class_name, bean.factory, arguments, list(self.calls(bean)))
        value = _constructed(bean.class_name, self.arguments(bean))
        for method, arguments in self.calls(bean):
            match value, method, arguments:
                case dict(), "put" | "setProperty", [str() as key, item]:
                    value[key] = item
                case dict(), "putAll", [dict() as items]:
                    value |= items
                case list(), "add", [item]:
                    value.append(item)
                case _:
                    raise InvalidTopologyError(
                        f"calls {method} with {len(arguments)} argument(s). Maps have put, putAll "
                        "and setProperty, and lists have add."
                    )
        return value


def _constructed(class_name: str, arguments: list[Any]) -> Any:
    where = "has wrong constructorArgs: "
    if class_name in _MAPS:
        return dict(*convert(arguments or [{}], tuple[dict[str, Any]], where))
    if class_name in _LISTS or without_package(class_name) == "tuple.Fields":
        return list(*convert(arguments or [[]], tuple[list[Any]], where))
    if kind := _SCALARS.get(class_name):
        return convert(str(*convert(arguments, tuple[str], where)), kind, where)
    raise InvalidTopologyError(f"is the Java class {class_name}, {NEEDS_FLUX}")
