"""`Flow`, where a pipeline begins."""

import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, TypeVar, overload

from squall.flow.connectors import Iterated
from squall.flow.plan import checks, steps
from squall.flow.plan.builder import Builder
from squall.flow.plan.recipes import foreign_spec
from squall.flow.streams import Stream
from squall.runtime.imports import StopLoading, is_loading_file
from squall.sdk.specs import Spec, mistake
from squall.sdk.spout import Spout
from squall.state.windows.window import WindowHooks
from squall.stream.topology import DEFAULT_STREAM

T = TypeVar("T")
Several = Iterable[T] | AsyncIterable[T]
Items = Several[T] | Callable[[], Several[T]] | Callable[[int], Several[T]]


class Flow(Builder):
    """A pipeline. `squall run`, `submit` and `update` take a file that has one."""

    @overload
    def read(
        self,
        source: type[Spout] | Spec,
        *,
        time: Callable[[dict[str, Any]], Any] | None = None,
        time_unit: str = "s",
        lag_secs: float = ...,
        idle_secs: float | None = None,
        name: str | None = None,
    ) -> Stream[dict[str, Any]]: ...

    @overload
    def read(
        self,
        source: steps.Source[T] | Items[T],
        *,
        time: Callable[[T], Any] | None = None,
        time_unit: str = "s",
        lag_secs: float = ...,
        idle_secs: float | None = None,
        name: str | None = None,
        tasks: int | None = None,
    ) -> Stream[T]: ...

    def read(
        self,
        source: Any,
        *,
        time: Callable[[Any], Any] | None = None,
        time_unit: str = "s",
        lag_secs: float = WindowHooks.lag_secs,
        idle_secs: float | None = None,
        name: str | None = None,
        tasks: int | None = None,
    ) -> Stream[Any]:
        """The records of `Files`, `Kafka`, `Sql`, an iterable, a generator function or a spout.

        `time` gives a record's event time: seconds since 1970, a datetime or ISO 8601 text. Times
        may be out of order by `lag_secs`. Windows wait for a silent source for `idle_secs`.
        """
        checks.check_secs(lag_secs, "lag_secs", may_be_zero=True)
        if idle_secs is not None:
            checks.check_secs(idle_secs, "idle_secs")
        timestamps = checks.timestamps_of(time, time_unit)
        event_time = timestamps and steps.EventTime(lag_secs, idle_secs)
        shared: Any = {"name": name, "tasks": tasks, "timestamps": timestamps}
        shared |= {"kind": "read", "event_time": event_time}
        if spec := foreign_spec(source, "spout"):
            spec[DEFAULT_STREAM]  # raises if it has none
            return Stream(self, self.add(steps.Foreign(spec=spec, stream=DEFAULT_STREAM, **shared)))
        source = _source_of(source)
        if tasks not in (None, 1) and not source.reader().is_parallel:
            raise mistake("one task reads this source. To spread its records, add .shuffle().")
        return Stream(self, self.add(steps.Read(source=source, **shared)))

    def run(self, *, until_done: bool | None = None, conf: Mapping[str, Any] | None = None) -> None:
        """Run the flow of this script on this host, as `squall run` does.

        It returns when the sources have been read, if all are files, iterables or tables that are
        read once, and otherwise after Ctrl-C. `until_done` decides that instead. It raises
        `SquallError` if a job has set records aside.
        """
        if is_loading_file():
            raise StopLoading
        if "squall.runtime.python.process" not in sys.modules:  # a task may import a bolt from here
            import_module("squall.cli.run.script").run_flow(self, until_done, dict(conf or {}))


def _source_of(given: Any) -> steps.Source[Any]:
    if isinstance(given, steps.Source):
        return given
    if isinstance(given, str | bytes) or hasattr(given, "__fspath__"):
        raise mistake(f"to read files, write read(Files({str(given)!r}))")
    if isinstance(given, set | frozenset):
        raise mistake("a set has another order in each process. Read sorted(...) of it.")
    if not isinstance(given, Iterable | AsyncIterable):
        if not callable(given) or isinstance(given, type):
            raise mistake(
                f"read takes Files, Kafka, Sql, an iterable or a spout, not {given!r:.100}"
            )
        checks.function_of(given, "read", *["where to start"] * checks.takes_start(given))
    return Iterated(given)
