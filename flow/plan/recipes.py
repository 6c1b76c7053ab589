"""Makes the step for each method of a stream, after checking the method's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from squall.flow.calls import blocking
from squall.flow.plan import aggregates, steps
from squall.flow.plan.aggregates import Aggregate, RunningAggregate
from squall.flow.plan.checks import (
    check_count,
    check_secs,
    common_time,
    function_of,
    packed_initial,
    timestamps_of,
    usable_time,
)
from squall.flow.plan.steps import EventTime, Function, Step
from squall.flow.plan.values import KeyContext
from squall.sdk.specs import Declared, Spec, mistake, users_line
from squall.state.store.codec import unpack
from squall.state.windows.shapes import Shape
from squall.state.windows.window import WindowHooks


class Input(NamedTuple):
    """A keyed stream."""

    step: Step
    key: steps.KeyFunction


def _known(kind: str, options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    if unknown := sorted(options.keys() - {"name", *names}):
        raise mistake(f"{kind} has no option {unknown[0]}")
    return {"kind": kind, **options}


def _keyed(kind: str, inputs: Sequence[Input], options: Mapping[str, Any]) -> dict[str, Any]:
    parents, keys = zip(*inputs, strict=True)
    return _known(kind, options, "tasks") | {"parents": parents, "keys": keys}


def _value(function: Any, kind: str) -> Function | None:
    return None if function is None else function_of(function, kind, "a record")


# Steps without state


def transform(kind: str, parent: Step, function: Any, options: Mapping[str, Any]) -> Step:
    check_count(options.get("concurrency"), "concurrency")
    return steps.Transform(
        parents=[parent],
        function=function_of(function, kind, "a record"),
        event_time=parent.event_time,
        **_known(kind, options, "concurrency"),
    )


def map_batch(
    parent: Step,
    function: Any,
    arrow: bool = False,
    size: int | None = None,
    time: Any = None,
    **options: Any,
) -> Step:
    check_count(size, "size")
    return steps.Transform(
        parents=[parent],
        function=function_of(function, "map_batch", "a batch"),
        takes_table=arrow,
        size=size,
        timestamps=timestamps_of(time, "s"),
        event_time=_new_time(parent) if time else parent.event_time,
        **_known("map_batch", options),
    )


def _new_time(parent: Step) -> EventTime:
    return (parent.event_time or EventTime(WindowHooks.lag_secs))._replace(problem="")


def merge(parents: Sequence[Step], name: str | None) -> Step:
    return steps.Transform(
        kind="merge", parents=parents, name=name, event_time=common_time(parents)
    )


def shuffle(parent: Step, options: Mapping[str, Any]) -> Step:
    own = _known("shuffle", options, "tasks")
    return steps.Shuffle(parents=[parent], event_time=parent.event_time, **own)


def write(parent: Step, sink: Any, options: Mapping[str, Any]) -> Step:
    if not isinstance(sink, steps.Sink):
        raise mistake(
            f"write takes Files, Kafka or Sql, not {sink!r:.100}. A bolt takes `through`."
        )
    return steps.Write(parents=[parent], sink=sink, **_known("write", options, "tasks"))


def branch(split: Step, answer: bool) -> Step:
    kind = f"{split.name or 'split'}-{str(answer).lower()}"
    return steps.Branch(kind=kind, parents=[split], answer=answer, event_time=split.event_time)


def foreign_spec(given: Any, role: str) -> Spec | None:
    """None unless it is a component's class or spec."""
    if isinstance(given, type) and issubclass(given, Declared):
        given = given.spec()  # type: ignore[attr-defined]
    if isinstance(given, Spec) and (given.role != role or given.inputs):
        raise mistake(f"expected a {role} that has been given no inputs, not {given.kind.__name__}")
    return given if isinstance(given, Spec) else None


def through(
    parent: Step,
    bolt: Any,
    fields: Sequence[str] | None,
    group_by: Sequence[str],
    stream: str,
    time: Any,
    name: str | None,
) -> Step:
    if not (spec := foreign_spec(bolt, "bolt")):
        raise mistake(f"through takes a bolt's class or spec, not {bolt!r:.100}")
    if isinstance(fields, str) or isinstance(group_by, str):
        raise mistake("fields and group_by are lists of names")
    if missing := [each for each in group_by if each not in (fields or ["record"])]:
        raise mistake(f"group_by names {missing}, which must be among `fields`")
    problem = f"the bolt at {users_line()} does not pass times on"
    lost = parent.event_time and parent.event_time._replace(problem=problem)
    return steps.Foreign(
        kind="through",
        parents=[parent],
        name=name,
        spec=spec,
        stream=stream,
        fields=fields,
        group_by=group_by,
        timestamps=timestamps_of(time, "s"),
        event_time=_new_time(parent) if time else lost,
    )


# Keyed steps


def running(
    kind: str, given: Input, aggregate: RunningAggregate, value: Any, **options: Any
) -> Step:
    return steps.Running(
        aggregate=aggregate,
        function=_value(value, kind),
        event_time=given.step.event_time,
        **_keyed(kind, [given], options),
    )


def _adding(function: Any, kind: str) -> Function:
    return blocking(function_of(function, kind, "the result so far", "a record"))


def running_reduce(function: Any) -> RunningAggregate:
    return RunningAggregate(add=_adding(function, "reduce"), functions=(function,))


def running_fold(initial: Any, function: Any) -> RunningAggregate:
    add, packed = _adding(function, "fold"), packed_initial(initial)
    return RunningAggregate(lambda first: add(unpack(packed), first), add, functions=(function,))


def process(
    given: Input,
    function: Any,
    on_timer: Any,
    expire_secs: float | None,
    kind: str = "process",
    **options: Any,
) -> Step:
    if expire_secs is not None:
        check_secs(expire_secs, "expire_secs")
    time = usable_time(kind, [given.step])
    return steps.Process(
        on_record=function_of(function, kind, "a key's context", "a record"),
        on_timer=on_timer and function_of(on_timer, "on_timer", "a key's context", "a name"),
        expire_secs=expire_secs,
        input_time=time,
        event_time=time,
        **_keyed(kind, [given], options),
    )


def _first_only(context: KeyContext[Any], record: Any) -> list[Any] | None:
    if context.state:
        return None
    context.state["seen"] = True
    return [record]


def distinct(given: Input, expire_secs: float | None, **options: Any) -> Step:
    return process(given, _first_only, None, expire_secs, "distinct", **options)


def join(
    left: Input, right: Input, within_secs: Any = None, how: str = "inner", **options: Any
) -> Step:
    check_secs(within_secs, "within_secs", may_be_zero=True)
    if how not in ("inner", "left"):
        raise mistake(f'how is "inner" or "left", not {how!r}')
    time = usable_time("join", [left.step, right.step])
    return steps.Join(
        within_secs=within_secs,
        keeps_unmatched=how == "left",
        input_time=time,
        event_time=time,
        **_keyed("join", [left, right], options),
    )


def lookup(given: Input, table: Input, **options: Any) -> Step:
    time = usable_time("lookup", [given.step])
    return steps.Lookup(
        input_time=time, event_time=time, **_keyed("lookup", [given, table], options)
    )


def serve(given: Input, function: Any, value: Any, **options: Any) -> Step:
    if not (isinstance(function, str) and function):
        raise mistake(f"serve takes the name of a DRPC function, not {function!r:.100}")
    own = _keyed("serve", [given], options)
    return steps.Serve(function_name=function, function=_value(value, "serve"), **own)


# Windows


def windows(
    kind: str, given: Input, shape: Shape, aggregate: Aggregate, value: Any, **options: Any
) -> Step:
    time = None if shape.counted else usable_time("window", [given.step])
    return steps.Windows(
        shape=shape,
        aggregate=aggregate,
        function=_value(value, kind),
        input_time=time,
        event_time=time,
        **_keyed(kind, [given], options),
    )


def order(by: Any) -> Function | None:
    return None if by is None else blocking(function_of(by, "by", "a record"))


def top(count: int, by: Any) -> Aggregate:
    check_count(count or 0, "top's count")
    return aggregates.top(count, order(by))


def reduce(function: Any) -> Aggregate:
    return aggregates.reducing(blocking(function_of(function, "reduce", "a record", "another")))


def fold(initial: Any, function: Any, merge: Any) -> Aggregate:
    merge = merge and blocking(function_of(merge, "merge", "a result", "another"))
    return aggregates.folding(packed_initial(initial), _adding(function, "fold"), merge)
