"""Says in plain words what is wrong with a request's parameters or body.

msgspec's message gives the path of the bad value. The type at that path says what would be right.
"""

import re

from msgspec import ValidationError, inspect

_STEP = re.compile(r"\.(\w+)|\[")  # a struct's field, or a member of a dict or list
_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*?)`(?: - at|$)", re.S)


def complaint(error: ValidationError, kind: type, what: str) -> str:
    """`kind` is the type that was expected, and `what` names the value as a whole."""
    if field := _FIELD.match(str(error)):
        is_missing = field[1] == "missing required"
        return f"{field[2]} is {'missing from' if is_missing else 'not known in'} the {what}."
    _, has_path, path = str(error).rpartition("`$")
    name, expected = f"The {what}", _given(inspect.type_info(kind))
    for step in _STEP.findall(path if has_path else ""):
        if isinstance(expected, inspect.StructType):
            name = step
            expected = _given(next(f.type for f in expected.fields if f.encode_name == step))
        elif isinstance(expected, inspect.DictType):
            name, expected = f"Each value in {name}", _given(expected.value_type)
        elif isinstance(expected, inspect.CollectionType):
            name, expected = f"Each item in {name}", _given(expected.item_type)
    return f"{name} must be {_describe(expected)}."


def _given(kind: inspect.Type) -> inspect.Type:
    """The type that an optional value has if it is given."""
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.IntType() | inspect.FloatType():
            limits = [("at least", kind.ge), ("above", kind.gt), ("at most", kind.le)]
            bounds = " and ".join(f"{word} {n:,}" for word, n in limits if n is not None)
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return f"{noun}, {bounds}" if bounds else noun
        case inspect.LiteralType():
            return " or ".join(map(str, kind.values))
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "text"
        case inspect.StructType() | inspect.DictType():
            return "a JSON object"
    return "a JSON array" if isinstance(kind, inspect.CollectionType) else "of another kind"
