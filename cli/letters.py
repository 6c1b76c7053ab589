"""Dead letters as people and other programs read them."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TextIO

from squall.checkpoints.records import DeadLetter
from squall.cluster.settings.masking import redact
from squall.stream.topology import Topology

_CELL_CHARACTERS = 70
COLUMNS = "id", "component", "source", "position", "values", "reason"


def _time(letter: DeadLetter) -> str:
    return datetime.fromtimestamp(letter.time, UTC).isoformat(timespec="seconds")


def _position(letter: DeadLetter) -> str:
    return redact(f"{letter.spout}: {letter.position}") if letter.position else letter.spout


def _cut(text: str) -> str:
    return text if len(text) <= _CELL_CHARACTERS else f"{text[: _CELL_CHARACTERS - 3]}..."


def row(letter: DeadLetter, topology: Topology | None) -> list[object]:
    reason = redact(letter.reason.strip().partition("\n")[0])
    origin = letter.stream if letter.is_of_step else letter.source, _position(letter)
    return [letter.id, letter.component, *origin, _cut(letter.shown_values(topology)), _cut(reason)]


def in_full(letter: DeadLetter, topology: Topology | None) -> str:
    source = f"[{letter.source}], stream {letter.stream}" if letter.source else ""
    step = letter.stream if letter.is_of_step else ""
    values = letter.shown_values(topology)
    facts = {"from": source, "step": step, "position": _position(letter), "values": values}
    return "\n".join(
        [
            f"Letter {letter.id}, set aside by [{letter.component}] at {_time(letter)}",
            *(f"{name}: {text}" for name, text in facts.items() if text),
            redact(letter.reason.strip()),
        ]
    )


def export(letters: Iterable[DeadLetter], file: TextIO) -> int:
    """Write JSON Lines, and return how many."""
    count = 0
    for each in letters:
        fields = {
            "id": each.id,
            "time": _time(each),
            "component": each.component,
            "source": each.source,
            "stream": each.stream,
            "spout": each.spout,
            "position": redact(each.position),
            "reason": redact(each.reason),
        }
        # The values are JSON already, and parsing them could round a number.
        values = each.payload.decode(errors="replace").strip() or "null"
        file.write(f'{json.dumps(fields)[:-1]}, "values": {values}}}\n')
        count += 1
    return count
