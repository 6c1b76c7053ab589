"""The event loop of a component with `async def` hooks.

It has a thread of its own, so that it runs on while the task waits for input. All of the
component's hooks run there, so they never race with each other.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


class HookLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._calls: set[asyncio.Task[None]] = set()
        self._due: set[Callable[[], None]] = set()
        self._one_ended = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_forever, name="hooks", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """From another thread, which waits for the result."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """From a hook."""
        call = self._loop.create_task(work, context=Context())
        self._calls.add(call)
        call.add_done_callback(self._on_end)

    def _on_end(self, call: "asyncio.Task[None]") -> None:
        self._calls.discard(call)
        self._one_ended.set()

    def once_this_turn(self, action: Callable[[], None]) -> None:
        """Do it when the calls that are ready now have had their turn."""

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

    def close(self) -> None:
        self.run(_cancel_others())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for each in others:
        each.cancel()
    await asyncio.gather(*others, return_exceptions=True)
