"""Decides whether a component takes the native path.

The runtime needs compiled libraries, which may have to be installed for this interpreter. So it is
imported only once the component's library has been recognised.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from squall.runtime.python.native.isolation import PrivateImports
from squall.runtime.python.native.releases import pystorm_release, storm_py_release


def choose(
    module: ModuleType, caller: FrameType, pipes: str, results: int, imports: PrivateImports
) -> tuple[str, Callable[[], None] | None]:
    """Return the reason for the path and, for the native one, what takes it after the handshake."""
    is_pystorm = module.__name__ == "pystorm"
    file = Path(module.__file__ or "")
    release = pystorm_release(file.parent) if is_pystorm else storm_py_release(file)
    if not release:
        return f"{file.parent if is_pystorm else file} is not a release that Squall knows", None
    if doubt := _doubt_about_process(pipes):
        return doubt, None
    imports.supply(_libraries(imports.basis))

    from squall.runtime.python.native.on_pystorm import Pystorm
    from squall.runtime.python.native.on_storm_py import StormPy
    from squall.runtime.python.native.process import take_over

    library = (Pystorm if is_pystorm else StormPy)(module, release, caller)
    if doubt := library.doubt():
        return doubt, None
    library.prepare()
    return f"it runs on {release}", partial(take_over, library, results)


def _doubt_about_process(pipes: str) -> str | None:
    if sys.implementation.name != "cpython" or "t" in sys.abiflags:
        return "its Python is not CPython with the global interpreter lock"
    if pipes.split() != [str(os.fstat(each).st_ino) for each in (0, 1)]:
        return "it has redirected its stdin or stdout"
    return None


def _libraries(basis: dict[str, Any]) -> dict[str, str]:
    """The folder of each compiled library: the worker's own, if they suit this interpreter."""
    folders: dict[str, str] = basis["libraries"]
    if EXTENSION_SUFFIXES[0] == basis["suffix"]:
        return folders
    # The component's variables, such as PYTHONPATH, are not meant for the worker's Python.
    command = basis["python"], "-E", "-P", "-m", "squall.runtime.python.native.wheels"
    arguments = sys.executable, EXTENSION_SUFFIXES[0], *folders
    done = subprocess.run(
        [*command, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise ImportError(done.stderr[-400:])
    return dict.fromkeys(folders, done.stdout.strip())
