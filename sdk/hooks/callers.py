"""Calls a component's hooks, and deals with what they raise.

These are pystorm's rules. While a bolt's hook runs, its inputs are the default anchors. When it
returns they are acked (`auto_ack`). When it raises they are failed (`auto_fail`), the exception is
reported, and the task restarts (`exit_on_exception`). A hook may change those four attributes, so
they are read at each use. In a checkpointed topology the worker retries a failed input, and a
single exception restarts nothing.
"""

import traceback
from collections.abc import Callable, Iterable, Sequence
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Generic, Protocol, TypeVar

from squall.checkpoints.retries import Verdict
from squall.runtime.context import RestartTask, TaskContext
from squall.runtime.tuples import Tuple, Tuples, ids_of

Hook = Callable[..., Any]


class ErrorRules(Protocol):
    exit_on_exception: bool

    def raise_exception(self, exception: BaseException, tup: Sequence[Tuple]) -> None: ...


class InputRules(ErrorRules, Protocol):
    auto_anchor: bool
    auto_ack: bool
    auto_fail: bool
    concurrency: int


R = TypeVar("R", bound=ErrorRules)


def check_returned(value: object) -> None:
    """Refuse a coroutine or generator: the hook's body has not run, so nothing may be acked."""
    if isinstance(value, CoroutineType):
        value.close()
        raise TypeError("A hook has returned a coroutine: it must itself be `async def`")
    if isinstance(value, GeneratorType | AsyncGeneratorType):
        raise TypeError("A hook cannot `yield`: call `self.emit`")


def describe(error: BaseException) -> str:
    """The first line says what happened, and the traceback follows."""
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error))}"


class HookCaller(Generic[R]):
    """Calls hooks that have no inputs."""

    def __init__(self, component: R, context: TaskContext) -> None:
        self._component = component
        self._context = context

    def run(self, hook: Hook, *arguments: Any) -> Any:
        """Call the hook and return its result. Unlike `call`, this lets an exception through."""
        check_returned(returned := hook(*arguments))
        return returned

    def call(self, hook: Hook, *arguments: Any) -> None:
        try:
            self.run(hook, *arguments)
        except Exception as error:
            self._on_error(error, ())

    def call_each(self, hook: Hook, arguments: Iterable[Any]) -> None:
        for each in arguments:
            try:
                if (returned := hook(each)) is not None:
                    check_returned(returned)
            except Exception as error:
                self._on_error(error, ())

    def wait_until_idle(self) -> None:
        """Only asynchronous calls outlast the method that began them."""

    def cancel_calls(self) -> None:
        """End the asynchronous calls in progress, and leave their inputs unacked."""

    def close(self) -> None:
        pass

    def _on_error(self, error: Exception, inputs: Sequence[Tuple]) -> None:
        self._component.raise_exception(error, inputs)
        if self._component.exit_on_exception:
            raise RestartTask from error


class InputCaller(HookCaller[InputRules]):
    """Calls a bolt's hooks, and acks or fails their inputs."""

    def __init__(self, component: InputRules, context: TaskContext) -> None:
        super().__init__(component, context)
        context.anchoring = component

    def process_each(self, hook: Hook, batch: Tuples, may_ack: bool = True) -> None:
        """`attempt` for each tuple. It is written out because this loop runs for every tuple."""
        bolt, context, ack = self._component, self._context, self._context.ack_one
        for tup in batch:
            context.current = (tup,)
            try:
                if (returned := hook(tup)) is not None:
                    check_returned(returned)
            except Exception as error:
                self._on_error(error, (tup,))
            else:
                if bolt.auto_ack and may_ack:
                    ack(tup.id)
        context.current = ()

    def process_all(self, hook: Hook, batch: Tuples) -> None:
        self.attempt(hook, (batch,), batch)

    def attempt(self, hook: Hook, arguments: Sequence[Any], inputs: Sequence[Tuple]) -> None:
        """Call the hook for these inputs. Another hook may be in progress."""
        context = self._context
        before, context.current = context.current, inputs
        try:
            check_returned(hook(*arguments))
        except Exception as error:
            self._on_error(error, inputs)
        else:
            self._on_success(inputs)
        finally:
            context.current = before or inputs  # at a restart, it tells how far the task has got
        context.current = before

    def _on_success(self, inputs: Sequence[Tuple]) -> None:
        if self._component.auto_ack:
            self._context.ack(ids_of(inputs))

    def _on_error(self, error: Exception, inputs: Sequence[Tuple]) -> None:
        bolt, context = self._component, self._context
        is_retried = context.retries_inputs and bool(inputs)
        # A restart would have failed the inputs, so fail them here if it is left out.
        if bolt.auto_fail or (is_retried and bolt.exit_on_exception):
            context.fail(ids_of(inputs), Verdict.RAISED, describe(error))
        if is_retried:
            bolt.raise_exception(error, inputs)
        else:
            super()._on_error(error, inputs)
