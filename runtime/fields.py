"""A stream's values, as named tuples."""

from collections import namedtuple
from contextlib import suppress
from types import GenericAlias
from typing import Any

import msgspec

from squall.stream.python_values import decode, has_marks


class Fields:
    """The field names of one stream. It turns lists of values into named tuples."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._type: Any = namedtuple("Values", names, rename=True) if names else tuple
        if names:  # `_fields` renames those that cannot be attributes, such as `_id` or `from`
            setattr(self._type, "_declared", names)  # noqa: B010
        self._decoder = msgspec.json.Decoder(GenericAlias(list, self._type))

    def name(self, values: list[Any]) -> Any:
        """Too few or too many values are accepted: the sender has already been warned."""
        return tuple.__new__(self._type, values)

    def read(self, array: bytes) -> list[Any]:
        """Parse a JSON array of rows. msgspec is quickest, and raises if it cannot read exactly."""
        if not has_marks(array):
            with suppress(ValueError, msgspec.DecodeError):  # no ValueError in msgspec 0.19
                rows: list[Any] = self._decoder.decode(array)
                return rows
        return list(map(self.name, decode(array)))
