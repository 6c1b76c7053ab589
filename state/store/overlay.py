"""A task's view of its keyed state: the stored rows, under the changes that they may still lack.

A task never writes its rows. It hands its changes over at each cut, and its worker's storage folds
them into the rows after the commit. Storage does that before it writes the next checkpoint, so once
that one is committed, the changes before it need be remembered no longer.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count

import msgspec

from squall.state.store.scope import Changes, ChunkRange, Rows

_CHUNK_SERIALS = 1 << 62  # above those of format 1, which were times
_SERIAL_BITS = 28  # for the chunks of one checkpoint


@dataclass
class _Layer:
    """The changes between two cuts."""

    rows: dict[bytes, tuple[int, bytes] | None] = field(default_factory=dict)  # None if deleted
    chunks: dict[bytes, list[tuple[int, int, bytes]]] = field(default_factory=dict)
    cleared: list[tuple[bytes, int, int]] = field(default_factory=list)
    seen: set[bytes] = field(default_factory=set)


class TaskState:
    def __init__(self, rows: Rows, checkpoint: int) -> None:
        """`checkpoint` is the one that was restored."""
        self.share = rows.share
        self._rows = rows
        self._layers = [_Layer()]  # newest first
        self._chunks_ahead: dict[ChunkRange, dict[int, bytes]] = {}
        self._rows_ahead: dict[bytes, bytes] = {}
        self._serials = count(_CHUNK_SERIALS + (checkpoint + 1 << _SERIAL_BITS))

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        if (ahead := self._rows_ahead) and all(map(ahead.__contains__, keys)):
            return {key: ahead[key] for key in keys}
        found: dict[bytes, bytes] = {}
        missing = set(keys)
        for layer in self._layers:
            known = missing & layer.rows.keys()
            found |= {key: row[1] for key in known if (row := layer.rows[key])}
            missing -= known
        found |= {key: self._rows_ahead[key] for key in missing & self._rows_ahead.keys()}
        missing -= found.keys()
        return found | self._rows.get(list(missing)) if missing else found

    @contextmanager
    def read_ahead(self, keys: Sequence[bytes], ranges: Sequence[ChunkRange]) -> Iterator[int]:
        """Fetch in bulk what the block will ask for one by one. Yields how many bytes that is."""
        rows, chunks = self.get(keys), self._rows.chunks_in(ranges)
        self._rows_ahead, self._chunks_ahead = rows, dict(zip(ranges, chunks, strict=True))
        try:
            yield sum(map(len, chain(rows.values(), *(each.values() for each in chunks))))
        finally:
            self._rows_ahead, self._chunks_ahead = {}, {}

    def scan(self) -> Iterator[dict[bytes, bytes]]:
        """This task's rows as they are now, a page at a time. The caller may change them."""
        changed = {key: row for layer in self._layers[::-1] for key, row in layer.rows.items()}
        for page in self._rows.scan():
            yield {key: value for key, value in page.items() if key not in changed}
        yield {key: row[1] for key, row in changed.items() if row}

    def between(
        self, after: bytes, before: bytes, limit: int
    ) -> tuple[list[tuple[bytes, bytes]], bytes]:
        """A page of the rows between two keys, in order, and the key up to which it is complete.

        The page may be empty though more follow. The last one is complete up to `before`.
        """
        found = self._rows.between(after, before, limit)
        last = max(found) if len(found) == limit else before
        for layer in self._layers[::-1]:
            for key in [key for key in layer.rows if after < key <= last and key != before]:
                if row := layer.rows[key]:
                    found[key] = row[1]
                else:
                    found.pop(key, None)
        return sorted(found.items()), last

    def seen(self, ids: Sequence[bytes]) -> set[bytes]:
        """Those of these record ids that have been added."""
        found = set().union(*(layer.seen.intersection(ids) for layer in self._layers))
        return found | self._rows.seen(ids)

    def chunks(self, key: bytes, start: int, end: int) -> list[bytes]:
        """The key's chunks from `start` up to `end`, oldest first. None may be cleared."""
        found = self._chunks_ahead.pop((key, start, end), None)
        found = self._rows.chunks(key, start, end) if found is None else found
        for layer in self._layers:
            if own := layer.chunks.get(key):
                within = own[bisect_left(own, (start,)) : bisect_left(own, (end,))]
                found |= {serial: value for _, serial, value in within}
        return [found[serial] for serial in sorted(found)]

    def put(self, key: bytes, hashed: int, value: bytes) -> None:
        """`hashed` decides which task owns the row."""
        self._layers[0].rows[key] = hashed, value
        self._rows_ahead.pop(key, None)

    def delete(self, key: bytes) -> None:
        self._layers[0].rows[key] = None
        self._rows_ahead.pop(key, None)

    def add_seen(self, ids: Sequence[bytes]) -> None:
        self._layers[0].seen.update(ids)

    def append_chunk(self, key: bytes, at: int, value: bytes) -> None:
        insort(self._layers[0].chunks.setdefault(key, []), (at, next(self._serials), value))

    def clear_chunks(self, key: bytes, start: int, end: int) -> None:
        self._layers[0].cleared.append((key, start, end))

    @property
    def changed_rows(self) -> int:
        """Since the last cut."""
        layer = self._layers[0]
        return len(layer.rows) + len(layer.chunks) + len(layer.cleared) + len(layer.seen)

    def cut(self, checkpoint: int, keep_ids_secs: float) -> bytes:
        """The changes since the last cut; empty if there are none."""
        layer, is_changed = self._layers[0], self.changed_rows > 0
        self._layers.insert(0, _Layer())
        self._serials = count(_CHUNK_SERIALS + (checkpoint + 1 << _SERIAL_BITS))
        changes = Changes(
            put=[(key, *row) for key, row in layer.rows.items() if row],
            deleted=[key for key, row in layer.rows.items() if not row],
            chunks=[(key, *each) for key, own in layer.chunks.items() for each in own],
            cleared=layer.cleared,
            seen=list(layer.seen),
            keep_ids_secs=keep_ids_secs,
        )
        return msgspec.msgpack.encode(changes) if is_changed else b""

    def on_commit(self) -> None:
        del self._layers[2:]
