"""Trees that a bolt begins itself, as a spout does, for results that no input is waiting for."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from squall.multilang.batched.messages import Welcome
from squall.runtime.context import OwnTree, Port
from squall.stream.ledger import Cause, Failure, RootIds, Updates

OnVerdict = Callable[[Any, bool], None]  # takes a tree's name, and whether it was acked


class OwnTrees:
    def __init__(self, welcome: Welcome, port: Port, updates: Updates) -> None:
        self.on_room: Callable[[int], None] | None = None  # set while the bolt waits for room
        self._welcome, self._port, self._updates = welcome, port, updates
        self._wants_room = False  # as far as the worker knows
        self._opened: dict[int, int] = {}  # since the last flush
        self._root_ids = RootIds(welcome.task)
        self._open: dict[int, tuple[Hashable, OnVerdict]] = {}

    @contextmanager
    def begin(self, name: Hashable, on_verdict: OnVerdict) -> Iterator[None]:
        """The block's emits make a new tree, which an exception fails."""
        port = self._port
        with port.lock:
            tree = OwnTree(root := self._root_ids.new(name))
            self._opened[root] = tree.edges
            self._open[root] = name, on_verdict
        before, port.current = port.current, tree if self._welcome.tracking else ()
        try:
            yield
        except BaseException:
            with port.lock:
                self._updates.fail([tree.roots], Failure(Cause.FAILED, self._welcome.task))
            raise
        finally:
            port.current = before
        with port.lock:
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

    def news(self) -> dict[str, Any]:
        """Take its fields of `Results`."""
        news: dict[str, Any] = {}
        if self._opened:
            news["opened"], self._opened = {"": self._opened}, {}
        if self.on_room and not self._wants_room:
            news["wants_room"] = self._wants_room = True
        return news
