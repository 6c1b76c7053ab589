"""Makes the parts of a batch's tuples in bulk, for a library's bolt."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from squall.stream.batch import Batch
from squall.stream.values import as_array

_SHORT_ROW_BYTES = 200  # in longer rows, the search for their ends costs more than it saves
_BLOCK = 1000
_ENDINGS = [f"{each:03d}" for each in range(_BLOCK)]


def rows_of(batch: Batch, width: int) -> Iterable[Sequence[Any]] | None:
    """Return None if a row has another width, or a value that msgspec cannot read exactly."""
    try:
        if width and 0 < len(batch.packed) < _SHORT_ROW_BYTES * batch.count:
            # A packed batch's rows are equally wide. One list spares the garbage collector.
            flat = msgspec.json.decode(batch.packed.replace(b"]\n[", b","))
            is_even = len(flat) == width * batch.count
            return zip(*[iter(flat)] * width, strict=False) if is_even else None
        text = as_array(batch.packed) if batch.packed else b"[%b]" % b",".join(batch.payloads)
        rows = msgspec.json.decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return rows if set(map(len, rows)) == {width} else None


def payloads_of(batch: Batch) -> list[bytes]:
    return batch.packed.splitlines() or batch.payloads


def texts_of(start: int, stop: int) -> list[str]:
    """Each number of that range, from 1,000 up, as text. It is four times as quick as `str`."""
    parts = []
    for block in range(start // _BLOCK, (stop - 1) // _BLOCK + 1):
        first = block * _BLOCK
        parts.append(f" {block}".join(["", *_ENDINGS[max(0, start - first) : stop - first]]))
    return "".join(parts).split()
