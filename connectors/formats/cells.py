"""Converts the text in a CSV file's cells to the types that the user has named. No IO.

Nothing is inferred, because a postal code looks like a number. A value that can be read in two ways
is refused, and the message names the option that decides.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
TYPES = "str", "int", "float", "decimal", "bool", "date", "datetime"
_NUMBERS: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "decimal": Decimal}
_SPACES = " '\u00a0\u202f\u2019"  # these group thousands in some countries
# By the decimal mark: a number whose thousands, if they are grouped, are so by the other mark.
_GROUPED = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_UNGROUP = {
    ".": str.maketrans("", "", f",{_SPACES}"),
    ",": str.maketrans(",", ".", f".{_SPACES}"),
}
_DATE = re.compile(r" *\d+[-/.]\d+[-/.]\d+")
_MAY_BE_THOUSANDS = re.compile(r"\.\d{3}(?!\d)")


def is_type(name: str) -> bool:
    return name in TYPES or "%" in name


def readings(text: str, marks: str = ".,") -> set[Decimal]:
    """The numbers that the text may stand for, with each of these decimal marks."""
    text = text.strip().replace("\u2212", "-")
    found = set()
    for mark in marks:
        if _GROUPED[mark].fullmatch(text):
            with suppress(ArithmeticError):
                found.add(Decimal(text.translate(_UNGROUP[mark])))
    return found


def is_value(cell: str) -> bool:
    """Whether it looks like a number or a date, and so not like a name."""
    return bool(readings(cell) or _DATE.match(cell))


class Column:
    def __init__(self, name: str, kind: str, decimal: str | None, delimiter: str) -> None:
        """`kind` is one of `TYPES`, or a format for `strptime`."""
        self._name, self._kind, self._decimal = name, kind, decimal
        # Where the decimal mark is a comma, spreadsheets put something else between the cells.
        self._trusts_point = decimal == "." or (decimal is None and delimiter == ",")

    def convert(self, cells: Sequence[str]) -> Sequence[Any]:
        """An empty cell becomes None. Raises `ValueError` if any cell does not fit."""
        if self._kind == "str":
            return cells
        if (plain := _NUMBERS.get(self._kind)) and self._are_plain(cells):
            with suppress(ValueError, ArithmeticError):
                return list(map(plain, cells))
        return [self._convert(text) if (text := each.strip()) else None for each in cells]

    def _are_plain(self, cells: Sequence[str]) -> bool:
        """Whether these numbers, if Python can read them, mean what it takes them for."""
        text = " ".join(cells)
        if "_" in text or (self._decimal == "," and "." in text):
            return False
        return self._trusts_point or not _MAY_BE_THOUSANDS.search(text)

    def _convert(self, text: str) -> Any:
        try:
            return self._number(text) if self._kind in _NUMBERS else self._other(text)
        except ValueError as error:
            raise ValueError(f"the column {self._name} has {text!r}, which {error}") from None

    def _number(self, text: str) -> Any:
        if self._kind != "int" and self._are_plain([text]):
            with suppress(ValueError, ArithmeticError):
                return _NUMBERS[self._kind](text)
        is_point = self._trusts_point and "," not in text
        found = readings(text, "." if is_point else self._decimal or ".,")
        if len(found) > 1:
            raise ValueError(
                f'may be {min(found)} or {max(found)}. Set the option decimal to "." or ","'
            )
        if not found:
            raise ValueError("is not a number")
        number = found.pop()
        if self._kind == "int" and (number != number.to_integral_value() or "e" in text.lower()):
            raise ValueError("is not a whole number with all its digits")
        return _NUMBERS[self._kind](number)  # type: ignore[arg-type]

    def _other(self, text: str) -> Any:
        kind = self._kind
        if kind == "bool":
            if text.lower() not in _BOOLEANS:
                raise ValueError("is neither true nor false")
            return _BOOLEANS[text.lower()]
        if "%" in kind:
            read, problem = partial(_formatted, kind), f"does not have the format {kind}"
        else:
            read = partial((date if kind == "date" else datetime).fromisoformat)
            problem = f'is not an ISO 8601 {kind}. Give its format as its type, such as "%d/%m/%Y"'
        try:
            return read(text)
        except ValueError:
            raise ValueError(problem) from None


def _formatted(form: str, text: str) -> date:
    found = datetime.strptime(text, form)
    return found if re.search("%[HIMScX]", form) else found.date()
