"""Where a project's modules are found, the same for the submitter and for every task."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from traceback import walk_stack
from types import ModuleType
from typing import Any

from squall.stream.topology import public_module


def import_from(folder: str | Path) -> None:
    root = Path(folder).absolute()
    sys.path[:0] = [str(each) for each in (root, root / "src") if each.is_dir()]


class StopLoading(BaseException):
    """The file that `load_file` imports has defined its topology, and is about to run it."""


def load_file(file: Path) -> ModuleType:
    """Import a topology's file under the name that tasks use, unless a library has that name."""
    is_taken = file.stem in sys.modules or file.stem in sys.stdlib_module_names or "." in file.stem
    name = f"<{file.stem}>" if is_taken else file.stem
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules[name] = module  # where `dataclass` looks for it
    with suppress(StopLoading):
        spec.loader.exec_module(module)
    if is_taken or not any(Path(each, file.name) == file for each in sys.path):
        del sys.modules[name]  # no task could import a class from it by that name
    return module


def is_loading_file() -> bool:
    return any(each.f_code is load_file.__code__ for each, _ in walk_stack(None))


def locate(name: str) -> Any:
    """A class or function, given as module:name. The module may be called `word-count`."""
    module, _, attributes = name.partition(":")
    return attrgetter(attributes)(import_module(public_module(module)))


def name_of(thing: Any) -> str:
    """The module:name that `locate` takes."""
    return f"{public_module(getattr(thing, '__module__', ''))}:{getattr(thing, '__qualname__', '')}"
