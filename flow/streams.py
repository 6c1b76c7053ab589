"""The steps that can follow a stream, a keyed stream and a window.

Each method adds a step to the flow, and returns the stream of its results. Nothing runs until the
flow does. The three classes return each other, so they share this file.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, Unpack, overload

from squall.flow.plan import aggregates, recipes, steps
from squall.flow.plan.builder import Builder
from squall.flow.plan.checks import function_of
from squall.flow.plan.values import KeyContext, WindowResult
from squall.sdk.bolt import Bolt
from squall.sdk.specs import Spec, mistake, users_line
from squall.state.windows.shapes import Shape

T = TypeVar("T", covariant=True)
K = TypeVar("K")
U = TypeVar("U")
Of = Callable[[T], Awaitable[U] | U]  # a function of a record, which may be `async`
Later = Callable[[T], Awaitable[U]]  # mypy finds `U` for an `async` one only by an overload
Adds = Callable[[U, T], Awaitable[U] | U]
Several = Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U]]
Outputs = Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U] | None] | None


class Fused(TypedDict, total=False):
    """The options of a step without state."""

    name: str
    concurrency: int  # the most `async` calls in progress in one task


class Stage(TypedDict, total=False):
    """The options of a step that begins a component."""

    name: str
    tasks: int


class Stream(Generic[T]):
    """Records on their way through a flow. Any function that a step takes may be `async`."""

    def __init__(self, flow: Builder, step: steps.Step) -> None:
        self.flow, self.step = flow, step

    def _then(self, step: steps.Step) -> "Stream[Any]":
        return Stream(self.flow, self.flow.add(step))

    @overload
    def map(self, function: Later[T, U], **options: Unpack[Fused]) -> "Stream[U]": ...
    @overload
    def map(self, function: Callable[[T], U], **options: Unpack[Fused]) -> "Stream[U]": ...
    def map(self, function: Any, **options: Any) -> "Stream[Any]":
        """What the function returns for each record."""
        return self._then(recipes.transform("map", self.step, function, options))

    def filter(self, function: Of[T, object], **options: Unpack[Fused]) -> "Stream[T]":
        """The records for which the function returns a true value."""
        return self._then(recipes.transform("filter", self.step, function, options))

    def flat_map(
        self, function: Callable[[T], Several[U]], **options: Unpack[Fused]
    ) -> "Stream[U]":
        """All the records that the function returns or yields for each record."""
        return self._then(recipes.transform("flat_map", self.step, function, options))

    @overload
    def map_batch(
        self,
        function: Callable[[list[T]], Several[U]],
        *,
        size: int | None = None,
        time: Of[U, Any] | None = None,
        name: str | None = None,
    ) -> "Stream[U]": ...
    @overload
    def map_batch(
        self,
        function: Callable[[Any], Any],
        *,
        arrow: Literal[True],
        size: int | None = None,
        time: Of[Any, Any] | None = None,
        name: str | None = None,
    ) -> "Stream[Any]": ...
    def map_batch(self, function: Any, **options: Any) -> "Stream[Any]":
        """What the function returns for a list of at most `size` records, or with `arrow` for a
        `pyarrow.Table` of them. It may return a list, or a table of Arrow, Polars or pandas."""
        return self._then(recipes.map_batch(self.step, function, **options))

    def merge(self, *others: "Stream[U]", name: str | None = None) -> "Stream[T | U]":
        """The records of all these streams."""
        return self._then(recipes.merge([self.step, *(_step_of(each) for each in others)], name))

    def split(
        self, function: Of[T, object], **options: Unpack[Fused]
    ) -> "tuple[Stream[T], Stream[T]]":
        """Two streams: the records for which the function returns a true value, and the rest."""
        split = self.flow.add(recipes.transform("split", self.step, function, options))
        return self._then(recipes.branch(split, True)), self._then(recipes.branch(split, False))

    def shuffle(self, **options: Unpack[Stage]) -> "Stream[T]":
        """The same records, spread over several tasks and so in no certain order."""
        return self._then(recipes.shuffle(self.step, options))

    def through(
        self,
        bolt: type[Bolt] | Spec,
        *,
        fields: Sequence[str] | None = None,
        group_by: Sequence[str] = (),
        stream: str = "default",
        time: Of[dict[str, Any], Any] | None = None,
        name: str | None = None,
    ) -> "Stream[dict[str, Any]]":
        """What a bolt in any language emits on `stream`, as dicts. It gets the members of each
        record that `fields` names, or else the whole record as the field `record`."""
        return self._then(recipes.through(self.step, bolt, fields, group_by, stream, time, name))

    @overload
    def key_by(self, function: Later[T, K]) -> "KeyedStream[K, T]": ...
    @overload
    def key_by(self, function: Callable[[T], K]) -> "KeyedStream[K, T]": ...
    def key_by(self, function: Any) -> "KeyedStream[Any, T]":
        """The same records, each with the key that the function returns for it."""
        key = steps.KeyFunction(function_of(function, "key_by", "a record"), users_line())
        return KeyedStream(self.flow, self.step, key)

    def write(self, sink: steps.Sink, **options: Unpack[Stage]) -> None:
        """Write each record once to `Files`, `Kafka` or `Sql`. One task does that by default."""
        self.flow.add(recipes.write(self.step, sink, options))

    if not TYPE_CHECKING:  # or a type checker would accept any method

        def __getattr__(self, name: str) -> Any:
            hint = ". Add .key_by(...) before it" if name in vars(KeyedStream) else ""
            raise AttributeError(f"A stream has no step {name}{hint}", name=name, obj=self)


def _step_of(given: object) -> steps.Step:
    if not isinstance(given, Stream):
        raise mistake(f"expected a stream, not {given!r:.100}")
    return given.step


def _input_of(given: object) -> recipes.Input:
    if not isinstance(given, KeyedStream):
        raise mistake("the other stream needs a key too: add .key_by(...) to it")
    return recipes.Input(given.step, given.key)


class KeyedStream(Stream[T], Generic[K, T]):
    """A stream whose records have keys. Each key has state of its own, which one task keeps."""

    def __init__(self, flow: Builder, step: steps.Step, key: steps.KeyFunction) -> None:
        super().__init__(flow, step)
        self.key = key

    def _keyed(self, step: steps.Step, key: steps.Function) -> "KeyedStream[K, Any]":
        return KeyedStream(self.flow, self.flow.add(step), steps.KeyFunction(key, step.where))

    def _running(self, kind: str, *arguments: Any, **options: Any) -> "KeyedStream[K, Any]":
        return self._keyed(
            recipes.running(kind, _input_of(self), *arguments, **options), itemgetter(0)
        )

    def filter(self, function: Of[T, object], **options: Unpack[Fused]) -> "KeyedStream[K, T]":
        """The records for which the function returns a true value, with their keys."""
        return KeyedStream(self.flow, super().filter(function, **options).step, self.key)

    def window(self, shape: Shape) -> "WindowedStream[K, T]":
        """Each key's records in `Tumbling`, `Sliding` or `Session` windows."""
        if not isinstance(shape, Shape):
            raise mistake(f"window takes a shape such as Tumbling(secs=60), not {shape!r:.100}")
        return WindowedStream(self, shape)

    def count(self, **options: Unpack[Stage]) -> "KeyedStream[K, tuple[K, int]]":
        """For each record, its key and the number of that key's records so far."""
        return self._running("count", aggregates.RunningAggregate(), None, **options)

    @overload
    def sum(self, **options: Unpack[Stage]) -> "KeyedStream[K, tuple[K, T]]": ...
    @overload
    def sum(
        self, value: Later[T, U], **options: Unpack[Stage]
    ) -> "KeyedStream[K, tuple[K, U]]": ...
    @overload
    def sum(
        self, value: Callable[[T], U], **options: Unpack[Stage]
    ) -> "KeyedStream[K, tuple[K, U]]": ...
    def sum(self, value: Any = None, **options: Any) -> "KeyedStream[K, Any]":
        """For each record, its key and the sum so far of the records, or of their `value`."""
        return self._running("sum", aggregates.RUNNING_SUM, value, **options)

    def reduce(
        self, function: Adds[T, T], **options: Unpack[Stage]
    ) -> "KeyedStream[K, tuple[K, T]]":
        """For each record, its key and `function(result, record)`. The first is its own result."""
        return self._running("reduce", recipes.running_reduce(function), None, **options)

    def fold(
        self, initial: U, function: Adds[U, T], **options: Unpack[Stage]
    ) -> "KeyedStream[K, tuple[K, U]]":
        """Like `reduce`, but each key's result starts as a copy of `initial`."""
        return self._running("fold", recipes.running_fold(initial, function), None, **options)

    def distinct(
        self, *, expire_secs: float | None = None, **options: Unpack[Stage]
    ) -> "KeyedStream[K, T]":
        """The first record of each key. A key is forgotten after `expire_secs` without a record."""
        step = recipes.distinct(_input_of(self), expire_secs, **options)
        return KeyedStream(self.flow, self.flow.add(step), self.key)

    def process(
        self,
        function: Callable[[KeyContext[K], T], Outputs[U]],
        *,
        on_timer: Callable[[KeyContext[K], str], Outputs[U]] | None = None,
        expire_secs: float | None = None,
        **options: Unpack[Stage],
    ) -> Stream[U]:
        """What `function(context, record)` and `on_timer(context, name)` return or yield. A key's
        state and timers are deleted after `expire_secs` without a record."""
        return self._then(
            recipes.process(_input_of(self), function, on_timer, expire_secs, **options)
        )

    @overload
    def join(
        self,
        other: "KeyedStream[K, U]",
        *,
        within_secs: float,
        how: Literal["inner"] = "inner",
        **options: Unpack[Stage],
    ) -> Stream[tuple[T, U]]: ...
    @overload
    def join(
        self,
        other: "KeyedStream[K, U]",
        *,
        within_secs: float,
        how: Literal["left"],
        **options: Unpack[Stage],
    ) -> Stream[tuple[T, U | None]]: ...
    def join(self, other: Any, **options: Any) -> Stream[Any]:
        """`(left, right)` for each two records of one key that are at most `within_secs` apart.
        With `how="left"`, a record of this stream that gets no partner gives `(left, None)`."""
        return self._then(recipes.join(_input_of(self), _input_of(other), **options))

    def lookup(
        self, table: "KeyedStream[K, U]", **options: Unpack[Stage]
    ) -> Stream[tuple[T, U | None]]:
        """Each record with the table's latest record of the same key, or with None. At the start,
        records wait until the table's sources have been read as far as they go."""
        return self._then(recipes.lookup(_input_of(self), _input_of(table), **options))

    def serve(
        self, function: str, value: Of[T, Any] | None = None, **options: Unpack[Stage]
    ) -> None:
        """Answer the DRPC function of that name. Its argument is a key, and its result is that
        key's latest record, or the record's `value`, as JSON."""
        self.flow.add(recipes.serve(_input_of(self), function, value, **options))


Results = KeyedStream[K, WindowResult[K, U]]


class WindowedStream(Generic[K, T]):
    """Windows that wait for an aggregate. Each gives a `WindowResult` when it closes. An aggregate
    works on the records, or on the `value` that a function picks from each."""

    def __init__(self, stream: KeyedStream[K, T], shape: Shape) -> None:
        self._stream, self._shape = stream, shape

    def _results(self, kind: str, *arguments: Any, **options: Any) -> Results[K, Any]:
        step = recipes.windows(kind, _input_of(self._stream), self._shape, *arguments, **options)
        return self._stream._keyed(step, attrgetter("key"))

    def count(self, **options: Unpack[Stage]) -> Results[K, int]:
        """The number of records."""
        return self._results("count", aggregates.COUNT, None, **options)

    @overload
    def sum(self, **options: Unpack[Stage]) -> Results[K, T]: ...
    @overload
    def sum(self, value: Later[T, U], **options: Unpack[Stage]) -> Results[K, U]: ...
    @overload
    def sum(self, value: Callable[[T], U], **options: Unpack[Stage]) -> Results[K, U]: ...
    def sum(self, value: Any = None, **options: Any) -> Results[K, Any]:
        """The sum. That of floats is rounded only once, so it does not depend on their order."""
        return self._results("sum", aggregates.SUM, value, **options)

    def mean(self, value: Of[T, Any] | None = None, **options: Unpack[Stage]) -> Results[K, float]:
        """The sum divided by the count."""
        return self._results("mean", aggregates.MEAN, value, **options)

    @overload
    def min(self, *, by: Of[T, Any] | None = None, **options: Unpack[Stage]) -> Results[K, T]: ...
    @overload
    def min(self, value: Later[T, U], **options: Unpack[Stage]) -> Results[K, U]: ...
    @overload
    def min(self, value: Callable[[T], U], **options: Unpack[Stage]) -> Results[K, U]: ...
    def min(self, value: Any = None, *, by: Any = None, **options: Any) -> Results[K, Any]:
        """The least value, or the record for which `by` returns the least."""
        return self._results("min", aggregates.minimum(recipes.order(by)), value, **options)

    @overload
    def max(self, *, by: Of[T, Any] | None = None, **options: Unpack[Stage]) -> Results[K, T]: ...
    @overload
    def max(self, value: Later[T, U], **options: Unpack[Stage]) -> Results[K, U]: ...
    @overload
    def max(self, value: Callable[[T], U], **options: Unpack[Stage]) -> Results[K, U]: ...
    def max(self, value: Any = None, *, by: Any = None, **options: Any) -> Results[K, Any]:
        """The greatest value, or the record for which `by` returns the greatest."""
        return self._results("max", aggregates.maximum(recipes.order(by)), value, **options)

    def top(
        self, count: int, by: Of[T, Any] | None = None, **options: Unpack[Stage]
    ) -> Results[K, list[T]]:
        """That many records, for which `by` returns the greatest values, from the greatest down."""
        return self._results("top", recipes.top(count, by), None, **options)

    def reduce(self, function: Adds[T, T], **options: Unpack[Stage]) -> Results[K, T]:
        """The records, combined by `function(a, b)`. Squall groups them as it likes, so the
        function must be associative, and should not depend on their order."""
        return self._results("reduce", recipes.reduce(function), None, **options)

    def fold(
        self,
        initial: U,
        function: Adds[U, T],
        *,
        merge: Adds[U, U] | None = None,
        **options: Unpack[Stage],
    ) -> Results[K, U]:
        """A copy of `initial`, with each record added by `function(result, record)`. With `merge`,
        which joins two such results, records are folded before the exchange."""
        return self._results("fold", recipes.fold(initial, function, merge), None, **options)

    @overload
    def collect(self, **options: Unpack[Stage]) -> Results[K, list[T]]: ...
    @overload
    def collect(self, value: Later[T, U], **options: Unpack[Stage]) -> Results[K, list[U]]: ...
    @overload
    def collect(self, value: Callable[[T], U], **options: Unpack[Stage]) -> Results[K, list[U]]: ...
    def collect(self, value: Any = None, **options: Any) -> Results[K, Any]:
        """A list of the records, by time and then by arrival."""
        return self._results("collect", aggregates.COLLECT, value, **options)
