"""Calls a component's hooks, by the rules of automatic anchoring, acking and failing."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import iscoroutinefunction, unwrap
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Generic, TypeVar

from squall.runtime.context import Port
from squall.runtime.fields import Fields
from squall.runtime.python.custom_groupings import with_custom_groupings
from squall.runtime.tuples import Tuple, Tuples, ids_of
from squall.sdk.bolt import Bolt
from squall.sdk.component import Component
from squall.sdk.specs import overrides
from squall.sdk.spout import Spout
from squall.sdk.topology import GROUPINGS_KEY
from squall.stream.timing import NEVER, SYSTEM, SYSTEM_TASK, TICK_STREAM, next_tick, tick_values

C = TypeVar("C", bound=Component)


class Stop(BaseException):
    """The task has reported its `__cause__`, and must be restarted."""


def check_returned(value: object) -> None:
    """The body of such a hook has not run, so its input must not be acked."""
    if isinstance(value, CoroutineType):
        value.close()
        raise TypeError("A hook has returned a coroutine: it must itself be `async def`")
    if isinstance(value, GeneratorType | AsyncGeneratorType):
        raise TypeError("A hook cannot `yield`: call `self.emit`")


class Driver(Generic[C]):
    due_at = NEVER  # when `on_time` has something to do

    def __init__(self, component: C, port: Port) -> None:
        self.component = component
        self.port = port

    def start(
        self,
        conf: dict[str, Any],
        context: dict[str, Any],
        resolve: Callable[[str], Any],
        clock: Callable[[], float],
    ) -> None:
        """`resolve` finds the function of a custom grouping."""
        component, port = self.component, self.port
        component.storm_conf, component.context = conf, context
        component.topology_name = conf.get("topology.name", "")
        component.task_id = context["taskid"]
        component.component_name = context["task->component"][str(component.task_id)]
        component.debug = bool(conf.get("topology.debug"))
        component.logger = logging.getLogger(component.component_name)
        component._squall_port, component._squall_emit = port, port.emit
        if conf.get(GROUPINGS_KEY):
            component._squall_emit = with_custom_groupings(port, conf, context, resolve)
        self._connect()
        try:
            self._call(component.initialize, conf, context)
            component._squall_start()
        except Exception as error:
            component.raise_exception(error)
            raise Stop from error
        self._start_timer(clock())

    def on_time(self, now: float) -> None:
        """Do what is due."""

    def has_call_due(self, now: float) -> bool:
        """Of those that the component has asked for."""
        return False

    def call(self, hook: Callable[..., Any], *arguments: Any) -> None:
        try:
            self._call(hook, *arguments)
        except Exception as error:
            self._on_error(error, ())

    def settle(self) -> None:
        """Wait for the calls that are in progress."""

    def close(self) -> None:
        pass

    def _connect(self) -> None:
        pass

    def _start_timer(self, now: float) -> None:
        pass

    def _call(self, hook: Callable[..., Any], *arguments: Any) -> None:
        check_returned(hook(*arguments))

    def _on_error(self, error: Exception, inputs: Sequence[Tuple]) -> None:
        self.component.raise_exception(error, inputs)
        if self.component.exit_on_exception:
            raise Stop from error


class SpoutDriver(Driver[Spout]):
    def call_each(self, hook: Callable[[Any], Any], arguments: Iterable[Any]) -> None:
        for each in arguments:
            try:
                if (returned := hook(each)) is not None:
                    check_returned(returned)
            except Exception as error:
                self._on_error(error, ())


class BoltDriver(Driver[Bolt]):
    def __init__(self, component: Bolt, port: Port) -> None:
        super().__init__(component, port)
        self._fields: dict[tuple[str, str], Fields] = {}
        self.takes_all = not overrides(type(component), "process") and overrides(
            type(component), "process_all"
        )
        self._timer: tuple[float, Callable[[Tuple], Any]] | None = None
        self._period_at = self._once_at = NEVER

    def _connect(self) -> None:
        bolt = self.component
        bolt._squall_attempt, bolt._squall_set_timer = self._attempt, self._set_timer
        is_plain = not bolt.storm_conf.get(GROUPINGS_KEY)
        bolt._squall_emit_all = self.port.emit_all if is_plain else self._emit_each
        self.port.bolt = bolt
        if is_plain and type(bolt).emit is Bolt.emit:  # a call less
            bolt.emit = self.port.emit  # type: ignore[method-assign]

    def _emit_each(self, rows: Iterable[Sequence[Any]], stream: str | None, anchors: Any) -> None:
        origin = self.port.origin_of(anchors)
        for row in rows:
            self.component._squall_emit(row, stream, origin, None, False)

    def _start_timer(self, now: float) -> None:
        has_ticks = bool(self.component.storm_conf.get("topology.tick.tuple.freq.secs"))
        self._timer = self.component._squall_own_timer(has_ticks)
        self._period_at = now + self._timer[0] if self._timer else NEVER
        self.due_at = min(self._period_at, self._once_at)

    def _set_timer(self, secs: float) -> None:
        self._once_at = min(self._once_at, self.port.clock() + secs)
        self.due_at = min(self._period_at, self._once_at)

    def has_call_due(self, now: float) -> bool:
        return now >= self._once_at

    def on_time(self, now: float) -> None:
        if self._timer and now >= self._period_at:
            period, hook = self._timer
            self._period_at = next_tick(self._period_at, period, now) if period else now
            self._tick(hook, Tuple(None, SYSTEM, TICK_STREAM, SYSTEM_TASK, (period,)))
        if self.has_call_due(now):
            self._once_at = NEVER
            self.call(self.component.process_timer)
        self.due_at = min(self._period_at, self._once_at)

    def tick(self, period: float, tuple_id: Any = None) -> None:
        values = tuple(tick_values(period))
        tup = Tuple(tuple_id, SYSTEM, TICK_STREAM, SYSTEM_TASK, values)
        self._tick(self.component.process_tick, tup)

    def _tick(self, hook: Callable[[Tuple], Any], tup: Tuple) -> None:
        self._attempt(hook, (tup,), ())
        self.port.done.append(tup.id)

    def fields(self, source: str, stream: str) -> Fields:
        if (source, stream) not in self._fields:
            known = self.component.context.get("source->stream->fields", {})
            self._fields[source, stream] = Fields(known.get(source, {}).get(stream, []))
        return self._fields[source, stream]

    @property
    def current(self) -> Sequence[Tuple]:
        """The last inputs that it has begun, while it is working. Any thread may ask."""
        return self.port.current

    def execute(self, tuples: Tuples) -> None:
        bolt, port = self.component, self.port
        if self.takes_all:
            self._attempt(bolt.process_all, (tuples,), tuples)
            return
        process, done, may_ack = bolt.process, port.done.append, not bolt._squall_holds_inputs
        for tup in tuples:  # `_attempt`, spelt out for speed
            port.current = (tup,)
            try:
                if (returned := process(tup)) is not None:
                    check_returned(returned)
            except Exception as error:
                self._on_error(error, (tup,))
            else:
                if bolt.auto_ack and may_ack:
                    done(tup.id)
        port.current = ()

    def _attempt(
        self, hook: Callable[..., Any], arguments: Sequence[Any], inputs: Sequence[Tuple]
    ) -> None:
        port = self.port
        before, port.current = port.current, inputs
        try:
            check_returned(hook(*arguments))
        except Exception as error:
            self._on_error(error, inputs)
        else:
            self._on_success(inputs)
        finally:
            port.current = before or inputs  # at a `Stop`, it must tell how far the task has got
        port.current = before

    def _on_success(self, inputs: Sequence[Tuple]) -> None:
        if self.component.auto_ack:
            self.port.ack(ids_of(inputs))

    def _on_error(self, error: Exception, inputs: Sequence[Tuple]) -> None:
        if self.component.auto_fail:
            self.port.fail(ids_of(inputs))
        super()._on_error(error, inputs)


def driver_for(component: Component, port: Port, on_stop: Callable[[Stop], None]) -> Any:
    """`on_stop` is called, on another thread, for a `Stop` in an asynchronous call."""
    kind: Any = SpoutDriver if isinstance(component, Spout) else BoltDriver
    if _is_asynchronous(type(component)):
        from squall.sdk import async_driver  # asyncio takes long to import

        is_spout = kind is SpoutDriver
        kind = async_driver.AsyncSpoutDriver if is_spout else async_driver.AsyncBoltDriver
        kind = kind if is_spout else partial(kind, on_stop=on_stop)
    return kind(component, port)


_HOOKS = (
    *("initialize", "next_tuple", "ack", "fail", "activate", "deactivate"),
    *("process", "process_all", "process_batch", "process_tick", "call"),
)


def _is_asynchronous(kind: type) -> bool:
    """Also through a decorator that says what it wraps."""
    hooks = [getattr(kind, name) for name in _HOOKS if hasattr(kind, name)]
    return any(iscoroutinefunction(each) or iscoroutinefunction(unwrap(each)) for each in hooks)
