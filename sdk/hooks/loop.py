"""The event loop of a component with `async def` hooks.

It has a thread of its own, so that it runs on while the task waits for input. All of the
component's hooks run there, so they never race with each other.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from typing import Any, TypeVar

T = TypeVar("T")


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """A call's work on another thread keeps the call's anchors."""
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            return super().run_in_executor(executor, copy_context().run, func, *args)
        return super().run_in_executor(executor, func, *args)


def _run_until_stopped(loop: _Loop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # which cancels what is left
        asyncio.set_event_loop(loop)
        loop.run_forever()


class HookLoop:
    def __init__(self, owner: object) -> None:
        """The loop ends with `close`, or when its owner is garbage collected."""
        loop = self._loop = _Loop()
        self._calls: set[asyncio.Task[None]] = set()
        self._due: set[Callable[[], None]] = set()
        self._one_ended = asyncio.Event()
        self._thread = threading.Thread(target=_run_until_stopped, args=[loop], daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(owner, loop.call_soon_threadsafe, loop.stop)
        self._stop.atexit = False

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the work on the loop, and wait for its result. Call this from another thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Begin a call in the background. Call this from the loop's own thread."""
        call = self._loop.create_task(work, context=Context())
        self._calls.add(call)
        call.add_done_callback(self._on_end)

    def _on_end(self, call: "asyncio.Task[None]") -> None:
        self._calls.discard(call)
        self._one_ended.set()

    def once_this_turn(self, action: Callable[[], None]) -> None:
        """Run the action once, after the calls that are ready now have had their turn."""

        def act() -> None:
            self._due.remove(action)
            action()

        if action not in self._due:
            self._due.add(action)
            self._loop.call_soon(act)

    async def until_fewer_than(self, calls: int) -> None:
        while len(self._calls) >= calls:
            self._one_ended.clear()
            await self._one_ended.wait()

    async def cancel_calls(self) -> None:
        for call in self._calls:
            call.cancel()
        await self.until_fewer_than(1)

    def close(self) -> None:
        self._stop()
        self._thread.join()
