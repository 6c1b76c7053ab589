"""The callers for a component with `async def` hooks.

They change where and when a hook runs. What is then acked, failed or reported is decided by the
classes that they extend. A bolt has several calls in progress, so each call keeps its own inputs
in a context variable, and an emit is anchored to those of the call that makes it.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any

from squall.runtime.context import NoAutoAnchor, RestartTask, TaskContext
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import Hook, HookCaller, InputCaller, InputRules, R, check_returned
from squall.sdk.hooks.loop import HookLoop

_INPUTS: ContextVar[Sequence[Tuple] | None] = ContextVar("inputs", default=None)


async def _finish(hook: Hook, *arguments: Any) -> Any:
    """A `SystemExit` or stray `CancelledError` becomes an ordinary error, and spares the loop."""
    try:
        returned = hook(*arguments)
        check_returned(result := await returned if isawaitable(returned) else returned)
        return result
    except BaseException as error:
        call = asyncio.current_task()
        if isinstance(error, Exception | GeneratorExit) or (call and call.cancelling()):
            raise
        raise RuntimeError(f"The hook has ended with {error!r}") from error


class AsyncHookCaller(HookCaller[R]):
    """Awaits one hook at a time."""

    def __init__(self, component: R, context: TaskContext) -> None:
        super().__init__(component, context)
        self._loop = HookLoop(owner=self)

    def run(self, hook: Hook, *arguments: Any) -> Any:
        return self._loop.run(_finish(hook, *arguments))

    def call_each(self, hook: Hook, arguments: Iterable[Any]) -> None:
        async def each_in_turn() -> None:
            for each in arguments:
                try:
                    await _finish(hook, each)
                except Exception as error:
                    self._on_error(error, ())

        self._loop.run(each_in_turn())

    def close(self) -> None:
        self._loop.close()


class AsyncInputCaller(AsyncHookCaller[InputRules], InputCaller):
    """Takes more input while fewer than `concurrency` calls are in progress."""

    def __init__(self, component: InputRules, context: TaskContext) -> None:
        super().__init__(component, context)
        context.anchoring, context.find_anchors = NoAutoAnchor(), self._anchors_of_call
        self._in_progress: dict[int, Sequence[Tuple]] = {}
        self._restart: RestartTask | None = None
        self._slots: asyncio.Semaphore | None = None

    def _anchors_of_call(self) -> Sequence[Tuple]:
        if not self._component.auto_anchor:
            return ()
        if (inputs := _INPUTS.get()) is not None or self._loop.is_current:
            return inputs or ()
        # The emit comes from some other thread, which may be working for any of the calls.
        return [tup for each in list(self._in_progress.values()) for tup in each]

    @property
    def _limit(self) -> int:
        return max(1, self._component.concurrency)

    def process_each(self, hook: Hook, batch: Tuples, may_ack: bool = True) -> None:
        self._begin_calls(hook, batch, may_ack)

    def process_all(self, hook: Hook, batch: Tuples) -> None:
        self._begin_calls(hook, [batch], True)

    def _begin_calls(self, hook: Hook, arguments: Iterable[Tuple | Tuples], may_ack: bool) -> None:
        async def begin_each() -> None:
            for each in arguments:
                await self._loop.until_fewer_than(self._limit)
                if self._restart:
                    return
                inputs = self._context.current = each if isinstance(each, Tuples) else (each,)
                self._loop.spawn(self._attempt(hook, (each,), inputs, may_ack))

        self._loop.run(begin_each())
        if self._restart:
            raise self._restart

    def attempt(self, hook: Hook, arguments: Sequence[Any], inputs: Sequence[Tuple]) -> None:
        self._loop.spawn(self._attempt(hook, arguments, inputs, True))

    async def _attempt(
        self, hook: Hook, arguments: Sequence[Any], inputs: Sequence[Tuple], may_ack: bool
    ) -> None:
        # A batching bolt begins a call for each of its groups at once, however many they are.
        self._slots = self._slots or asyncio.Semaphore(self._limit)
        _INPUTS.set(inputs)
        self._in_progress[id(inputs)] = inputs
        try:
            try:
                async with self._slots:
                    await _finish(hook, *arguments)
            except Exception as error:
                self._on_error(error, inputs)
            else:
                self._on_success(inputs if may_ack else ())
        except RestartTask as cause:
            self._restart = cause
            self._context.restart(cause)
        del self._in_progress[id(inputs)]
        self._loop.once_this_turn(self._context.flush)

    def cancel_calls(self) -> None:
        self._loop.run(self._loop.cancel_calls())

    def wait_until_idle(self) -> None:
        self._loop.run(self._loop.until_fewer_than(1))
