"""A stream's values, as named tuples."""

from collections import namedtuple
from contextlib import suppress
from types import GenericAlias
from typing import Any

import msgspec

from squall.stream.python_values import decode, has_marks


class Fields:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._type: Any = namedtuple("Values", names, rename=True) if names else tuple
        if names:  # some, such as `_id` or `from`, cannot be attributes
            setattr(self._type, "_declared", names)  # noqa: B010
        self._decoder = msgspec.json.Decoder(GenericAlias(list, self._type))

    def name(self, values: list[Any]) -> Any:
        """Also if there are too few or too many, of which the sender has been told."""
        return tuple.__new__(self._type, values)

    def read(self, array: bytes) -> list[Any]:
        """msgspec makes named tuples as it parses, and refuses whatever it would misread."""
        if not has_marks(array):
            with suppress(ValueError):
                rows: list[Any] = self._decoder.decode(array)
                return rows
        return list(map(self.name, decode(array)))
