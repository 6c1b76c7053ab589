"""The types and services of `storm.thrift`."""

from pathlib import Path
from typing import Any

import thriftpy2

# The Storm release whose interface this is. Clients parse it, so it must be a plain X.Y.Z.
STORM_VERSION = "2.8.8"

storm: Any = thriftpy2.load(Path(__file__).with_name("storm.thrift"))


def missing_field(value: Any) -> str | None:
    """A required field that is unset anywhere in `value`. thriftpy2 itself never checks."""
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
        if type(part) is not str and (missing := missing_field(part)):  # by far the commonest
            return missing
    return None
