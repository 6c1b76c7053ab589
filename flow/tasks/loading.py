"""How a task gets its flow: it imports the flow's file again, so no function is ever pickled."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import msgspec

from squall.flow.plan.builder import Builder
from squall.flow.plan.topology import ORIGIN_KEY
from squall.runtime.imports import import_from, load_file
from squall.stream.errors import SquallError


class Origin(msgspec.Struct, omit_defaults=True):
    """Where the flow is defined. A script is not uploaded, and its tasks see what it saw."""

    file: str
    folder: str = ""
    arguments: list[str] = []
    path: list[str] = []

    @classmethod
    def of(cls, file: Path) -> Self:
        """The working directory is the folder that will be uploaded."""
        file, code = file.parent.resolve() / file.name, Path.cwd()
        if not file.is_relative_to(code):
            raise SquallError(
                f"Tasks import {file.name}, so it must be in {code}, which is uploaded"
            )
        return cls(str(file.relative_to(code)))


def flow_in(module: ModuleType) -> Builder | None:
    """None if the module has no flow."""
    found = {id(each): name for name, each in vars(module).items() if isinstance(each, Builder)}
    if len(found) > 1:
        file, names = Path(str(module.__file__)).name, ", ".join(found.values())
        raise SquallError(f"{file} must define one Flow. It has: {names}")
    return getattr(module, *found.values()) if found else None


def load_flow(conf: Mapping[str, Any]) -> Builder:
    origin = msgspec.convert(conf[ORIGIN_KEY], Origin)
    if origin.folder:
        os.chdir(origin.folder)
        sys.path[:] = origin.path
    file = Path(origin.file).absolute()
    import_from(file.parent)
    sys.argv[:] = [str(file), *origin.arguments]
    if flow := flow_in(load_file(file)):
        return flow
    raise SquallError(
        f"Each task imports {file.name}, and finds no Flow in it. Build the flow at the top level "
        'of the file, and keep only `flow.run()` under `if __name__ == "__main__":`.'
    )
