"""Prometheus's text format.

prometheus_client sorts and escapes the labels of every sample, which for a hundred topologies takes
several times as long as all the rest of a scrape. Here a component's labels are written once.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Samples = Iterable[tuple[str, float | None]]  # labels and a value; None leaves the sample out
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_SPELLINGS = {"inf": "+Inf", "-inf": "-Inf", "nan": "NaN"}


@lru_cache(maxsize=1 << 14)
def label(name: str, value: str) -> str:
    """Several are joined with commas."""
    return f'{name}="{value.translate(_ESCAPES)}"'


def header(name: str, kind: Literal["counter", "gauge", "histogram", "summary"], text: str) -> str:
    return f"# HELP squall_{name} {text}\n# TYPE squall_{name} {kind}\n"


def lines(name: str, samples: Samples) -> str:
    return "".join(
        [
            f"squall_{name}{{{labels}}} {_SPELLINGS.get(number := str(+value), number)}\n"
            for labels, value in samples
            if value is not None
        ]
    )


def single(name: str, text: str, value: int) -> str:
    """A gauge without labels."""
    return f"{header(name, 'gauge', text)}squall_{name} {value:d}\n"


def gauge(name: str, text: str, samples: Samples) -> str:
    return header(name, "gauge", text) + lines(name, samples)


def counter(name: str, text: str, samples: Samples) -> str:
    return header(f"{name}_total", "counter", text) + lines(f"{name}_total", samples)
