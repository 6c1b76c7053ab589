"""The drivers of components with `async def` hooks."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

from squall.runtime.context import Anchors, Port
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.bolt import Bolt
from squall.sdk.driver import BoltDriver, SpoutDriver, Stop, check_returned
from squall.sdk.hook_loop import HookLoop
from squall.sdk.spout import Spout

_INPUTS: ContextVar[Sequence[Tuple] | None] = ContextVar("inputs", default=None)


async def finish(hook: Callable[..., Any], *arguments: Any) -> None:
    """Whatever else ends the hook early is an exception like any other."""
    try:
        returned = hook(*arguments)
        check_returned(await returned if isawaitable(returned) else returned)
    except BaseException as error:
        call = asyncio.current_task()
        if isinstance(error, Exception | GeneratorExit) or (call and call.cancelling()):
            raise
        raise RuntimeError(f"The hook has ended with {error!r}") from error


class AsyncSpoutDriver(SpoutDriver):
    """Its hooks are awaited one at a time."""

    def __init__(self, component: Spout, port: Port) -> None:
        super().__init__(component, port)
        self._loop = HookLoop(owner=self)

    def _call(self, hook: Callable[..., Any], *arguments: Any) -> None:
        self._loop.run(finish(hook, *arguments))

    def call_each(self, hook: Callable[[Any], Any], arguments: Iterable[Any]) -> None:
        async def each_in_turn() -> None:
            for each in arguments:
                try:
                    await finish(hook, each)
                except Exception as error:
                    self._on_error(error, ())

        self._loop.run(each_in_turn())

    def close(self) -> None:
        self._loop.close()


class AsyncBoltDriver(BoltDriver):
    """It takes more input while fewer than `concurrency` calls are in progress."""

    def __init__(self, component: Bolt, port: Port, on_stop: Callable[[Stop], None]) -> None:
        super().__init__(component, port)
        self._loop = HookLoop(owner=self)
        self._on_stop = on_stop
        self._last_begun: Sequence[Tuple] = ()
        self._in_progress: dict[int, Sequence[Tuple]] = {}
        self._stopped: Stop | None = None
        self._slots: asyncio.Semaphore | None = None

    def _connect(self) -> None:
        super()._connect()
        bolt = self.component
        emit, emit_all = bolt._squall_emit, bolt._squall_emit_all
        vars(bolt).pop("emit", None)

        def own(anchors: Anchors) -> Anchors:
            """Each call has its own current inputs."""
            if anchors is not None or not bolt.auto_anchor:
                return anchors
            if (inputs := _INPUTS.get()) is not None or self._loop.is_current:
                return inputs or ()
            # Some other thread, which may be working for any of them.
            return [tup for each in list(self._in_progress.values()) for tup in each]

        bolt._squall_emit = lambda tup, stream, anchors, *rest: emit(
            tup, stream, own(anchors), *rest
        )
        bolt._squall_emit_all = lambda rows, stream, anchors: emit_all(rows, stream, own(anchors))

    def _call(self, hook: Callable[..., Any], *arguments: Any) -> None:
        self._loop.run(finish(hook, *arguments))

    def _set_timer(self, secs: float) -> None:
        raise TypeError("A bolt with `async def` hooks has asyncio's timers, and no `set_timer`")

    def _tick(self, hook: Callable[[Tuple], Any], tup: Tuple) -> None:
        """It is awaited before more input is taken, so ticks never overlap."""
        self.call(hook, tup)
        self.port.done.append(tup.id)

    @property
    def current(self) -> Sequence[Tuple]:
        return self._last_begun

    def execute(self, tuples: Tuples) -> None:
        self._loop.run(self._start_all(tuples))
        if self._stopped:
            raise self._stopped

    async def _start_all(self, tuples: Tuples) -> None:
        bolt = self.component
        hook = bolt.process_all if self.takes_all else bolt.process
        for each in [tuples] if self.takes_all else tuples:
            await self._loop.until_fewer_than(self._limit)
            if self._stopped:
                return
            inputs = self._last_begun = each if isinstance(each, Tuples) else (each,)
            self._loop.spawn(self._try(hook, (each,), inputs, not bolt._squall_holds_inputs))

    @property
    def _limit(self) -> int:
        return max(1, self.component.concurrency)

    def _attempt(
        self, hook: Callable[..., Any], arguments: Sequence[Any], inputs: Sequence[Tuple]
    ) -> None:
        self._loop.spawn(self._try(hook, arguments, inputs, True))

    async def _try(
        self, hook: Callable[..., Any], arguments: Sequence[Any], inputs: Sequence[Tuple], ack: bool
    ) -> None:
        self._slots = self._slots or asyncio.Semaphore(self._limit)  # for a tick's many groups
        _INPUTS.set(inputs)
        self._in_progress[id(inputs)] = inputs
        try:
            try:
                async with self._slots:
                    await finish(hook, *arguments)
            except Exception as error:
                self._on_error(error, inputs)
            else:
                self._on_success(inputs if ack else ())
        except Stop as stop:
            self._stopped = stop
            self._on_stop(stop)
        del self._in_progress[id(inputs)]
        self._loop.once_this_turn(self.port.flush)

    def settle(self) -> None:
        self._loop.run(self._loop.until_fewer_than(1))

    def close(self) -> None:
        self._loop.close()
