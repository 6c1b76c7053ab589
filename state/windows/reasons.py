"""What a windowed bolt says of the inputs that it sets aside."""

from collections import Counter
from collections.abc import Sequence
from numbers import Number
from typing import Any

from squall.checkpoints.records import END_OF_TIME
from squall.state.times import seconds
from squall.state.windows.rows import Chunk

_MOST_NAMED = 3  # fields


def late(end: int, final: int, lag: int) -> str:
    """`end` is that of the window which has closed."""
    if final == END_OF_TIME:
        return "It is late: the input has ended, and every window has closed."
    if end > final:
        return f"It is late: its window that ends at {seconds(end)} has been emitted."
    return (
        f"It is late: its window that ends at {seconds(end)} has closed. It would have needed "
        f"lag_secs above {seconds(lag + final - end)}, and that is {seconds(lag)}."
    )


def odd_inputs(chunks: Sequence[Chunk]) -> str:
    """An exception does not say which input caused it, but a value of an unusual type often has."""
    kinds: dict[tuple[str, str], Counter[str]] = {}
    examples: dict[tuple[str, str, str], tuple[Any, Any]] = {}
    for chunk in chunks:
        for row in chunk.values():
            for field, value in zip(chunk.fields, row, strict=False):
                kind = "number" if isinstance(value, Number) else type(value).__name__
                kinds.setdefault((chunk.source, field), Counter())[kind] += 1
                examples.setdefault((chunk.source, field, kind), (value, row))
    found = []
    for (source, field), counts in kinds.items():
        usual = max(counts, key=lambda kind: (counts[kind], kind == "number"))
        for kind in sorted(counts.keys() - {usual}):
            value, row = examples[source, field, kind]
            others = f" and {counts[kind] - 1:,} more like it" if counts[kind] > 1 else ""
            text = f" The input {list(row)!r:.200}{others} has {field}={value!r:.50}"
            found.append((counts[kind], f"{text}, where others have a {usual}."))
    return "".join(text for _, text in sorted(found)[:_MOST_NAMED])
