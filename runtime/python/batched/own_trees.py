"""Trees that a bolt begins itself, as a spout does, for results that no input is waiting for."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from squall.multilang.batched.messages import Setup
from squall.runtime.python.task import OwnTree, PythonTask
from squall.stream.ledger import Cause, Failure, RootIds, Updates

OnVerdict = Callable[[Any, bool], None]  # takes a tree's name, and whether it was acked


class BoltTrees:
    def __init__(self, setup: Setup, task: PythonTask[Any], updates: Updates) -> None:
        self.on_room: Callable[[int], None] | None = None  # see `runtime.context.OwnTrees`
        self._setup, self._task, self._updates = setup, task, updates
        self._wants_room = False  # as far as the worker knows
        self._opened: dict[int, int] = {}  # since the last flush
        self._root_ids = RootIds(setup.task)
        self._open: dict[int, tuple[Hashable, OnVerdict]] = {}

    @contextmanager
    def begin(self, name: Hashable, on_verdict: OnVerdict) -> Iterator[None]:
        """The block's emits make a new tree, which an exception fails."""
        task = self._task
        with task.lock:
            tree = OwnTree(root := self._root_ids.new(name))
            self._opened[root] = tree.edges
            self._open[root] = name, on_verdict
        before, task.current = task.current, tree if self._setup.tracking else ()
        try:
            yield
        except BaseException:
            with task.lock:
                self._updates.fail([tree.roots], Failure(Cause.FAILED, self._setup.task))
            raise
        finally:
            task.current = before
        with task.lock:
            self._updates.ack([tree.roots], [tree.edges])

    def end(self, verdicts: dict[int, Failure | None]) -> None:
        for root, failure in verdicts.items():
            name, on_verdict = self._open.pop(root)
            if failure:
                self._root_ids.note(name, failure)
            else:
                self._root_ids.marks.pop(name, None)
            on_verdict(name, not failure)

    def take_on_room(self) -> Callable[[int], None]:
        on_room, self.on_room, self._wants_room = self.on_room, None, False
        assert on_room
        return on_room

    def take_results(self) -> dict[str, Any]:
        """Take what the worker has not yet been told, as fields of `Results`."""
        fields: dict[str, Any] = {}
        if self._opened:
            fields["opened"], self._opened = {"": self._opened}, {}
        if self.on_room and not self._wants_room:
            fields["wants_room"] = self._wants_room = True
        return fields
