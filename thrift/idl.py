"""The types and services of `storm.thrift`."""

from pathlib import Path
from typing import Any

from squall.thrift.idl_reader import read_idl

# The Storm release whose interface Squall serves. Clients parse it, so it must be a plain X.Y.Z.
STORM_VERSION = "2.8.8"

storm: Any = read_idl("storm", Path(__file__).with_name("storm.thrift").read_text("utf-8"))


def missing_field(value: Any) -> str | None:
    """The name of an unset required field anywhere in `value`. thriftpy2 never checks this."""
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list):
        parts = value
    elif spec := getattr(value, "thrift_spec", None):
        for _, name, *_, required in spec.values():
            if required and getattr(value, name) is None:
                return f"{type(value).__name__}.{name}"
        parts = list(vars(value).values())
    else:
        return None
    for part in parts:
        # Skip strings for speed, as they are by far the commonest parts.
        if type(part) is not str and (missing := missing_field(part)):
            return missing
    return None
