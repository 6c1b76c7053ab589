"""The buffer in which a task collects its emits on one stream."""

from typing import Any

from squall.runtime.python.task import Origin
from squall.stream.batch import Batch, Roots

_UNKNOWN = (None,)  # no emit has this origin


class StreamBuffer:
    """What has been emitted on one stream since the last flush."""

    __slots__ = (
        *("count", "data", "edges", "origin", "roots", "starts", "stream", "target", "width"),
        *("anchor_starts", "anchors", "pending_origins", "pending_starts"),
    )

    def __init__(self, stream: str, width: int, target: int = 0) -> None:
        self.stream, self.width = stream, width
        self.target = target  # if the sender has already picked one task for all its tuples
        self.data = bytearray()
        self.count = 0
        self.origin: Origin = _UNKNOWN  # of the last run
        self.starts: list[int] = []
        self.roots: list[Roots] = []
        self.edges: list[int] = []
        # Later runs that are not yet anchored: where each starts, and its one input or spout id.
        self.pending_starts: list[int] = []
        self.pending_origins: list[Any] = []
        # With checkpoints: where each origin's tuples start, and the ids of its anchors.
        self.anchor_starts: list[int] = []
        self.anchors: list[Any] = []

    def batch(self, task: int) -> Batch:
        lengths = list(map(int.__sub__, [*self.starts[1:], self.count], self.starts))
        return Batch(
            *(task, self.target, self.stream),
            roots=self.roots,
            edges=self.edges,
            runs=lengths,
            packed=bytes(self.data),
            packed_count=self.count,
        )
