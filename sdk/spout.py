"""`Spout`, and the operator that calls its hooks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from squall.checkpoints.messages import Cut, Restore, Split
from squall.checkpoints.plan import Declaration, Role
from squall.checkpoints.records import DeadLetter
from squall.runtime.operator import Source
from squall.sdk.component import Component, ComponentOperator, TaskIds
from squall.sdk.hooks.callers import HookCaller
from squall.sdk.hooks.inspection import is_asynchronous, placeholder
from squall.sdk.specs import Config, Parallelism, Spec
from squall.stream.python_values import decode, encode_value

UNSENDABLE = TypeError, ValueError, RecursionError  # what an emit raises for its values


class NotEmittedError(ValueError):
    def __init__(self, errors: Sequence[tuple[Any, Exception]]) -> None:
        super().__init__(f"Could not emit {len(errors):,} of the rows: {errors[0][1]}")
        self.errors = errors


class Spout(Component):
    """A source of tuples. Any hook may be `async def`."""

    is_behind = False
    """Set this while you read a backlog out of order, so [windows](state.md#event-time) wait."""

    @classmethod
    def spec(
        cls, name: str | None = None, par: Parallelism | None = None, config: Config | None = None
    ) -> Spec:
        """Declare this spout as a component of a `Topology`."""
        return Spec(cls, "spout", name, par=par, config=config)

    @placeholder
    def next_tuple(self) -> Any:
        """Emit whatever is ready. If nothing is, just return: it is called again soon."""
        raise NotImplementedError

    def ack(self, tup_id: Any) -> Any:
        """Called when the tuple with this id has been fully processed."""

    def fail(self, tup_id: Any) -> Any:
        """Called when the tuple with this id has failed or timed out. Emit it to replay it."""

    def activate(self) -> Any:
        """Called before `next_tuple` calls start or resume."""

    def deactivate(self) -> Any:
        """Called when `next_tuple` calls pause or end. Acks and fails still arrive."""

    def snapshot(self) -> Any:
        """Define this and `restore` for a spout that [rewinds](exactly-once.md#your-own-source).
        Return this task's positions, as a dict by the names of its splits."""

    def restore(self, positions: dict[str, Any]) -> Any:
        """Rewind to `positions`, the merged snapshots of all the spout's tasks at one checkpoint.
        Called before `next_tuple`, and again after each rollback."""

    def splits(self) -> Any:
        """If the spout rewinds and reads several splits, return a list with a `Split` for each."""

    def set_split(self, name: str) -> None:
        """Name the split that the following emits come from."""
        self.runtime_context.set_split(name)

    def _replay_letters(self, letters: Sequence[DeadLetter]) -> None:
        """Only a flow's source makes dead letters that it can replay itself."""

    @classmethod
    def declaration(cls, conf: Config) -> Declaration:
        rewinds = cls.snapshot is not Spout.snapshot and cls.restore is not Spout.restore
        return Declaration(Role.SOURCE, needs_checkpoints=True) if rewinds else Declaration()

    def emit(
        self,
        tup: Sequence[Any],
        tup_id: Any = None,
        stream: str | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> TaskIds:
        """Emit a list of values. Only a tuple with a `tup_id` is tracked."""
        return self.runtime_context.emit(tup, stream, (tup_id,), direct_task, need_task_ids)

    def emit_all(
        self, rows: Sequence[Sequence[Any]], tup_ids: Sequence[Any], stream: str | None = None
    ) -> None:
        """Emit many rows, each with its id. For speed they may share a tree, and so fail together.

        If some cannot be sent, it sends the rest and raises a `ValueError`, whose `errors` are
        pairs of an id and what `emit` raised.
        """
        if len(rows) != len(tup_ids):
            raise ValueError(f"There are {len(rows):,} rows, and {len(tup_ids):,} ids")
        errors = []
        if type(self).emit is Spout.emit:
            with suppress(*UNSENDABLE):
                if self.runtime_context.emit_together(rows, stream, tup_ids):
                    return
        for row, tup_id in zip(rows, tup_ids, strict=True):
            try:
                self.emit(row, tup_id, stream)
            except UNSENDABLE as error:
                errors.append((tup_id, error))
        if errors:
            raise NotEmittedError(errors) from errors[0][1]

    def create_operator(self) -> Source:
        return SpoutOperator(self)


class SpoutOperator(ComponentOperator[Spout, HookCaller[Spout]], Source):
    """Runs a `Spout` as a `Source`."""

    def __init__(self, spout: Spout) -> None:
        super().__init__(spout)
        self.can_rewind = spout.declaration({}).role is Role.SOURCE

    def restore(self, restore: Restore) -> None:
        saved = (decode(each) for _, each in sorted((restore.snapshots or {}).items()))
        with self.restart_on_error():
            self.hooks.run(self.component.restore, {k: v for e in saved for k, v in e.items()})

    def save(self, checkpoint: int) -> Cut:
        with self.restart_on_error():
            positions = self.hooks.run(self.component.snapshot)
            if not (isinstance(positions, dict) and all(type(each) is str for each in positions)):
                raise TypeError(f"`snapshot` must return a dict by name, not {positions!r:.200}")
            return Cut(encode_value(positions))

    def splits(self) -> Sequence[Split] | None:
        with self.restart_on_error():
            splits: Sequence[Split] | None = self.hooks.run(self.component.splits)
            return splits

    def replay(self, letters: Sequence[DeadLetter]) -> None:
        with self.restart_on_error():
            self.component._replay_letters(letters)

    def _create_caller(self) -> HookCaller[Spout]:
        if not is_asynchronous(type(self.component)):
            return HookCaller(self.component, self.context)
        from squall.sdk.hooks.async_callers import AsyncHookCaller  # asyncio is slow to import

        return AsyncHookCaller(self.component, self.context)

    @property
    def is_behind(self) -> bool:
        return self.component.is_behind

    def set_active(self, is_active: bool) -> None:
        self.hooks.call(self.component.activate if is_active else self.component.deactivate)

    def poll(self, turns: Iterator[None]) -> None:
        spout = self.component
        self.hooks.call_each(lambda _: spout.next_tuple(), turns)

    def on_acked(self, ids: Sequence[Any]) -> None:
        self.hooks.call_each(self.component.ack, self.context.one_by_one(ids))

    def on_failed(self, ids: Sequence[Any]) -> None:
        self.hooks.call_each(self.component.fail, self.context.one_by_one(ids))
