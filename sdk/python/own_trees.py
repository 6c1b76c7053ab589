"""Trees that a bolt begins itself, as a spout does, for results that no input is waiting for."""

from collections.abc import Callable, Hashable
from random import getrandbits
from typing import Any

from squall.stream.batch import Roots
from squall.stream.ledger import Failure, RootIds

OnVerdict = Callable[[Any, bool], None]  # takes a tree's name, and whether it was acked


class OwnTree(list[Any]):
    """An origin with no inputs."""

    def __init__(self, root: int) -> None:
        self.roots: Roots = (root,)
        self.edges = getrandbits(64) or 1  # holds it open, as an input's would


class OwnTrees:
    def __init__(self, task: int) -> None:
        self.on_room: Callable[[int], None] | None = None  # set while the bolt waits for room
        self.opened: dict[int, int] = {}  # since the last flush
        self._root_ids = RootIds(task)
        self._open: dict[int, tuple[Hashable, OnVerdict]] = {}

    def begin(self, name: Hashable, on_verdict: OnVerdict) -> OwnTree:
        root = self._root_ids.new(name)
        tree = OwnTree(root)
        self.opened[root] = tree.edges
        self._open[root] = name, on_verdict
        return tree

    def end(self, root: int, failure: Failure | None) -> None:
        name, on_verdict = self._open.pop(root)
        if failure:
            self._root_ids.note(name, failure)
        else:
            self._root_ids.marks.pop(name, None)
        on_verdict(name, not failure)
