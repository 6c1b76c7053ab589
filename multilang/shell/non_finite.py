"""Finds the tuples that hold NaN or an infinity, which many JSON parsers refuse.

Nothing tells in advance what a child's parser does. So the task's first such tuple is a *trial*,
and is given to the child alone. If the child cannot read it, later ones are failed unsent.
"""

import re

from squall.stream.batch import Batch

REFUSAL = "Failed a tuple with NaN or an infinity, which this bolt's JSON parser cannot read"
PYSTORM_COMPLAINT = "JSON decode error for message"
_STRINGS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')


def count_finite(batch: Batch, count: int) -> int:
    """How many of the batch's first `count` tuples come before the first that holds one."""
    batch.open()
    payloads = batch.payloads[:count]
    if _names_one(b"".join(payloads)):
        for index, payload in enumerate(payloads):
            if _names_one(payload) and _names_one(_STRINGS.sub(b"", payload)):
                return index
    return count


def _names_one(text: bytes) -> bool:
    return b"NaN" in text or b"Infinity" in text
