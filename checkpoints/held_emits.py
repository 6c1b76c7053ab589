"""Emits that wait for the ack of their input, so that a failed attempt leaves no trace."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass

MAX_HELD_BYTES = 32 << 20


@dataclass(slots=True, eq=False)
class _Emit:
    send: Callable[[], object]
    size: int
    held_at: float
    anchors: int  # that have not failed


class HeldEmits:
    """An emit leaves when any of its anchors is acked, and is dropped when all have failed."""

    def __init__(self) -> None:
        self._by_anchor: dict[Hashable, list[_Emit]] = {}
        self._held: dict[_Emit, None] = {}  # oldest first
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._by_anchor)

    def hold(
        self, anchors: Collection[Hashable], send: Callable[[], object], size: int, now: float
    ) -> None:
        """Past the limit the oldest leave early, and a retry of their input repeats them."""
        emit = _Emit(send, size + 200, now, len(anchors))
        self._held[emit] = None
        self._size += emit.size
        for anchor in anchors:
            self._by_anchor.setdefault(anchor, []).append(emit)
        if self._size > MAX_HELD_BYTES:
            for each in list(self._held):
                if self._size > MAX_HELD_BYTES // 2:
                    self._release(each)

    def ack(self, ids: Iterable[Hashable]) -> None:
        for tuple_id in ids if self._by_anchor else ():
            for emit in self._by_anchor.pop(tuple_id, ()):
                self._release(emit)

    def fail(self, ids: Iterable[Hashable]) -> None:
        for tuple_id in ids if self._by_anchor else ():
            for emit in self._by_anchor.pop(tuple_id, ()):
                emit.anchors -= 1
                if not emit.anchors:
                    self._remove(emit)

    def release_older_than(self, time: float) -> None:
        """For a bolt that acks very late or never."""
        for emit in [each for each in self._held if each.held_at < time]:
            self._release(emit)

    def _release(self, emit: _Emit) -> None:
        send = emit.send
        if self._remove(emit):
            send()

    def _remove(self, emit: _Emit) -> bool:
        if emit not in self._held:
            return False
        del self._held[emit]
        self._size -= emit.size
        emit.send = tuple  # other anchors may still list the emit, but must not keep its values
        return True
