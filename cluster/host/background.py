"""Background work in the daemons."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def running(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` in the background during the block. If either fails, stop both and raise.

    `asyncio.TaskGroup` is not used, because it drops a cancellation that arrives together with an
    error. A daemon that retries after the error would then never stop.
    """
    parent = asyncio.current_task()
    assert parent
    cancellations = parent.cancelling()
    failures: list[BaseException] = []

    def on_done(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not failures and in_block:
            failures.append(error)
            parent.cancel()

    in_block, tasks = True, [asyncio.create_task(each) for each in work]
    for task in tasks:
        task.add_done_callback(on_done)
    try:
        yield
    except asyncio.CancelledError:
        if not failures:
            raise
    finally:
        in_block = False
        if failures:
            parent.uncancel()
        for task in tasks:
            task.cancel()
        while not all(task.done() for task in tasks):
            with suppress(asyncio.CancelledError):
                await asyncio.wait(tasks)
        if parent.cancelling() > cancellations:
            raise asyncio.CancelledError
    if failures:
        raise failures[0]


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Like `asyncio.wait_for`, which before Python 3.12 can swallow a cancellation."""
    async with asyncio.timeout(seconds):
        return await work


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Wait until `event` is set or the time is up, and then clear the event."""
    with suppress(TimeoutError):
        await within(seconds, event.wait())
    event.clear()
