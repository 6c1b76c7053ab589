"""Calls a user's function for each record of a batch, and finds out which records fail.

`map` runs the loop. If the function raises, the loop goes on from the next record, so no record is
given to it twice. The exception is a network error, which is tried again for a few seconds.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, wraps
from inspect import isawaitable, iscoroutinefunction
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from squall.state import liveness

if TYPE_CHECKING:
    from squall.sdk.hooks.loop import HookLoop

T = TypeVar("T")
Function = Callable[..., Any]
Errors = dict[int, Exception]  # by position in the batch

_RETRY_PAUSES = 0.1, 0.4, 1.5


@cache
def _loop() -> "HookLoop":
    from squall.sdk.hooks.loop import HookLoop  # asyncio is slow to import

    return HookLoop(owner=_loop)


def finished(result: Any) -> Any:
    """The result of a call, which is awaited if the function is `async`."""

    async def wait() -> Any:
        return await result

    return _loop().run(wait()) if isawaitable(result) else result


def blocking(function: Function) -> Function:
    """The function itself, or one that waits for it if it is `async`."""
    if not iscoroutinefunction(function):
        return function
    return wraps(function)(lambda *arguments: finished(function(*arguments)))


def apply(function: Function, records: Sequence[Any]) -> tuple[list[Any], Errors]:
    """The result for each record, which is None where the function has raised."""
    results: list[Any] = []
    errors: Errors = {}
    rest = iter(records)
    while True:
        try:
            results.extend(map(function, rest))  # which keeps what came before an exception
            if len(results) == len(records):
                return results, errors
            raise RuntimeError("The function raised StopIteration")
        except Exception as error:
            errors[len(results)] = error
            results.append(None)


class Outcome(NamedTuple):
    results: list[Any]
    errors: Errors
    kinds: set[type]  # of the results, which most callers need too


def evaluate(
    function: Function | None,
    records: list[Any],
    concurrency: int = 64,
    copy: Callable[[list[Any]], list[Any]] | None = None,
) -> Outcome:
    """Like `apply`, but it also awaits the results, and tries again after a network error.

    With no function, each record is its own result. With `copy`, each attempt is made on
    copies of the records.
    """
    if function is None:
        return Outcome(records, {}, set(map(type, records)))
    results, errors, kinds = _attempt(function, copy(records) if copy else records, concurrency)
    for pause in _RETRY_PAUSES if errors else ():
        if not (again := [at for at, error in errors.items() if is_of_network(error)]):
            break
        time.sleep(pause)
        failed = [records[at] for at in again]
        more, still, more_kinds = _attempt(function, copy(failed) if copy else failed, concurrency)
        kinds |= more_kinds
        for index, at in enumerate(again):
            results[at] = more[index]
            if index in still:
                errors[at] = still[index]
            else:
                del errors[at]
    return Outcome(results, errors, kinds)


def _attempt(function: Function, records: Sequence[Any], concurrency: int) -> Outcome:
    results, errors = apply(function, records)
    kinds = set(map(type, results))
    if any(hasattr(kind, "__await__") for kind in kinds):
        _loop().run(_await_all(results, errors, concurrency))
        kinds = set(map(type, results))
    return Outcome(results, errors, kinds)


async def _await_all(results: list[Any], errors: Errors, concurrency: int) -> None:
    import asyncio

    waiting = (at for at, each in enumerate(results) if isinstance(each, Awaitable))

    async def work() -> None:
        for at in waiting:
            try:
                results[at] = await results[at]
            except (Exception, asyncio.CancelledError) as error:
                results[at] = None
                errors[at] = error if isinstance(error, Exception) else RuntimeError(repr(error))
            liveness.note_awaited()

    await asyncio.gather(*(work() for _ in range(min(concurrency, len(results)))))


def is_of_network(error: BaseException | None) -> bool:
    """Client libraries wrap the socket's own error in one of theirs."""
    for _ in range(10):
        if error is None or isinstance(error, ConnectionError | TimeoutError):
            return error is not None
        error = error.__cause__ or error.__context__
    return False


def without(errors: Errors, column: Sequence[T]) -> list[T]:
    return [each for at, each in enumerate(column) if at not in errors] if errors else list(column)
