"""Where a project's modules are found, the same for the submitter and for every task."""

import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from squall.stream.topology import public_module


def import_from(folder: str | Path) -> None:
    root = Path(folder).absolute()
    sys.path[:0] = [str(each) for each in (root, root / "src") if each.is_dir()]


def locate(name: str) -> Any:
    """A class or function, given as module:name. The module may be called `word-count`."""
    module, _, attributes = name.partition(":")
    return attrgetter(attributes)(import_module(public_module(module)))


def name_of(thing: Any) -> str:
    """The module:name that `locate` takes."""
    return f"{public_module(getattr(thing, '__module__', ''))}:{getattr(thing, '__qualname__', '')}"
