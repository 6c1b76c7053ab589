"""What a bolt receives."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any, Self, overload

from msgspec import Struct, structs

from squall.runtime.fields import Fields
from squall.stream.python_values import decode
from squall.stream.timing import SYSTEM, SYSTEM_TASK, TICK_STREAM, tick_values
from squall.stream.values import as_array


class Tuple(Struct, frozen=True, gc=False):
    """One input: `id`, `component`, `stream`, `task`, and `values`, a named tuple of its fields."""

    id: Any
    component: str
    stream: str
    task: int
    values: Any

    # These methods make it act like pystorm's, a named tuple that takes thrice as long to create.

    def __iter__(self) -> Iterator[Any]:
        return iter(structs.astuple(self))

    def __getitem__(self, index: Any) -> Any:
        return structs.astuple(self)[index]

    def _replace(self, **changes: Any) -> Self:
        return structs.replace(self, **changes)

    def _asdict(self) -> dict[str, Any]:
        return structs.asdict(self)


class Tuples(Sequence[Tuple]):
    """Consecutive inputs from one task on one stream. `values` is the list of their values."""

    def __init__(
        self,
        ids: Sequence[Any],
        component: str,
        stream: str,
        task: int,
        values: list[Any] | tuple[Fields, bytes],
    ) -> None:
        self.ids = ids
        self.component = component
        self.stream = stream
        self.task = task
        self._packed = values if isinstance(values, tuple) else None  # read when asked for
        if not isinstance(values, tuple):
            self.values = values

    @cached_property
    def values(self) -> list[Any]:
        assert self._packed
        (fields, lines), self._packed = self._packed, None
        return fields.read(as_array(lines))

    @cached_property
    def _flat(self) -> list[Any]:
        """All the values in one list. The tuples of a packed batch have equally many."""
        assert self._packed
        flat: list[Any] = decode(self._packed[1].replace(b"]\n[", b","))
        return flat

    def column(self, field: str) -> list[Any]:
        """Each tuple's value of one field."""
        fields = self._packed[0].names if self._packed else getattr(self.values[0], "_declared", ())
        if field not in fields:
            raise KeyError(f"[{self.component}] sends {list(fields)}, and no {field!r}")
        if self._packed:
            return self._flat[fields.index(field) :: len(fields)]
        return list(map(itemgetter(fields.index(field)), self.values))

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Tuple]:
        return self._build(self.ids, self.values)

    @overload
    def __getitem__(self, index: int) -> Tuple: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tuple]: ...

    def __getitem__(self, index: int | slice) -> Tuple | list[Tuple]:
        if isinstance(index, slice):
            return list(self._build(self.ids[index], self.values[index]))
        return Tuple(self.ids[index], self.component, self.stream, self.task, self.values[index])

    def _build(self, ids: Sequence[Any], values: list[Any]) -> Iterator[Tuple]:
        origin = repeat(self.component), repeat(self.stream), repeat(self.task)
        return map(Tuple, ids, *origin, values)


def tick_tuple(period: float, tuple_id: Any = None) -> Tuple:
    return Tuple(tuple_id, SYSTEM, TICK_STREAM, SYSTEM_TASK, tuple(tick_values(period)))


def ids_of(anchors: Sequence[Any]) -> Sequence[Any]:
    """The ids of inputs, each of which is given as a `Tuple` or as its id."""
    if type(anchors) is Tuples:
        return anchors.ids
    return [each.id if type(each) is Tuple else each for each in anchors]
