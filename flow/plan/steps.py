"""The steps of a flow, as the calls in its file have described them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from squall.flow.plan.aggregates import Aggregate, RunningAggregate
from squall.sdk.bolt import Bolt
from squall.sdk.specs import Spec, users_line
from squall.state.windows.shapes import Shape

T = TypeVar("T", covariant=True)
Function = Callable[..., Any]


class Reader(NamedTuple):
    """How to run a connector as a flow's source."""

    spout: str  # the name of its class in `squall.connectors`; empty for an iterable
    options: dict[str, Any]
    is_parallel: bool  # more tasks read it faster
    ends: bool  # reading it once is the usual intent


class Writer(NamedTuple):
    """A bolt that takes records, and the function that gives each of its input fields."""

    bolt: str | type[Bolt]  # a name stands for a class of `squall.connectors`
    options: dict[str, Any]
    fields: dict[str, Function | None]  # None stands for the record itself
    is_keyed: bool = False  # a key's last record is the one that counts


class Source(ABC, Generic[T]):
    label: str  # what it reads, in a word or two; it becomes part of its step's name
    keeps_order = True  # of one key's records, also when several tasks read it

    @abstractmethod
    def reader(self) -> Reader: ...


class Sink(ABC):
    label: str

    @abstractmethod
    def writer(self) -> Writer: ...


class EventTime(NamedTuple):
    """What is known of a stream's event time."""

    lag_secs: float = 0
    idle_secs: float | None = None
    problem: str = ""  # why some of its records have no time


class Timestamps(NamedTuple):
    """How to find a record's event time."""

    function: Function
    unit: str


@dataclass(eq=False, kw_only=True)
class Step:
    kind: str  # the method that made it
    parents: Sequence["Step"] = ()
    name: str | None = None  # as given
    tasks: int | None = None
    function: Function | None = None
    timestamps: Timestamps | None = None  # if it gives its results a new time
    event_time: EventTime | None = None  # of its results; None if they have none
    where: str = field(default_factory=users_line)


@dataclass(eq=False, kw_only=True)
class Transform(Step):
    """A step without state. It runs in each task that runs one of its parents."""

    takes_table: bool = False
    size: int | None = None  # of the largest batch
    concurrency: int = 64


@dataclass(eq=False, kw_only=True)
class Branch(Transform):
    """One of the two results of a split."""

    answer: bool


@dataclass(eq=False, kw_only=True)
class Read(Step):
    source: Source[Any]


@dataclass(eq=False, kw_only=True)
class Write(Step):
    sink: Sink


@dataclass(eq=False, kw_only=True)
class Foreign(Step):
    """A spout or bolt of any kind. It is a component of its own, and its tuples become dicts."""

    spec: Spec
    stream: str
    fields: Sequence[str] | None = None  # the members of a record that it is sent
    group_by: Sequence[str] = ()


@dataclass(eq=False, kw_only=True)
class Shuffle(Step):
    pass


class KeyFunction(NamedTuple):
    function: Function
    where: str


@dataclass(eq=False, kw_only=True)
class Keyed(Step):
    """A step with state. `function`, if any, picks the value that is sent to the key's task."""

    keys: Sequence[KeyFunction]  # one for each parent
    input_time: EventTime | None = None  # None if it does not run on event time


@dataclass(eq=False, kw_only=True)
class Running(Keyed):
    aggregate: RunningAggregate


@dataclass(eq=False, kw_only=True)
class Serve(Keyed):
    function_name: str


@dataclass(eq=False, kw_only=True)
class Windows(Keyed):
    shape: Shape
    aggregate: Aggregate

    @property
    def keeps_accumulators(self) -> bool:
        is_tumbling = self.shape.size == self.shape.slide
        return bool(self.aggregate.merge or (self.aggregate.add and is_tumbling))


@dataclass(eq=False, kw_only=True)
class Process(Keyed):
    on_record: Function
    on_timer: Function | None = None
    expire_secs: float | None = None


@dataclass(eq=False, kw_only=True)
class Join(Keyed):
    within_secs: float
    keeps_unmatched: bool


@dataclass(eq=False, kw_only=True)
class Lookup(Keyed):
    """Its second parent is the table."""
