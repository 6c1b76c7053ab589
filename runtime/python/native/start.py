"""Waits in a child's interpreter for pystorm or storm.py to begin its handshake, and then decides.

This runs before the component's first line. It imports nothing new until the handshake, because a
file of the user's may bear the name of a standard module, and must be the one that they get.

The decision is one line on the pipe that the worker has passed for results. It is written before
the library answers the handshake, so the worker finds it there when the pid arrives.
"""
# ruff: noqa: PTH118, PTH120  # it must not import pathlib

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any


def watch(offer: str, pipes: str) -> None:
    """`pipes` holds the inodes of the worker's pipes, which tell its child from a subprocess."""
    try:
        is_child = pipes.split() == [str(os.fstat(each).st_ino) for each in (0, 1)]
    except OSError:
        return
    if is_child:
        sys.meta_path.insert(0, _Watcher(offer, pipes))


class _Watcher:
    """An import hook that changes nothing but the function with which a library shakes hands."""

    def __init__(self, offer: str, pipes: str) -> None:
        self._offer, self._pipes = offer, pipes

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> ModuleSpec | None:
        if name != "pystorm" and name.rpartition(".")[2] != "storm":
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (e.find_spec(name, path, target) for e in finders if hasattr(e, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):

            def exec_module(module: "ModuleType") -> None:
                del vars(loader)["exec_module"]
                loader.exec_module(module)
                self._on_import(module)

            vars(loader)["exec_module"] = exec_module
        return spec

    def _on_import(self, module: "ModuleType") -> None:
        owner, name = module, "initComponent"
        if module.__name__ == "pystorm":
            owner, name = vars(module).get("Component", module), "read_handshake"
        if not (original := vars(owner).get(name)):
            return

        def shake_hands(*component: object) -> object:
            setattr(owner, name, original)
            take_over = None
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                take_over = self._decide(module, sys._getframe(1))
            handshake = original(*component)
            if take_over:
                take_over()
            return handshake

        setattr(owner, name, shake_hands)

    def _decide(self, module: "ModuleType", caller: "FrameType") -> "Callable[[], None] | None":
        """Tell the worker the path, and return what takes the native one after the handshake."""
        descriptor, inode, basis = self._offer.split(" ", 2)
        try:
            if os.fstat(results := int(descriptor)).st_ino != int(inode):
                return None
        except OSError:  # a wrapper or the component has closed it
            return None
        os.set_inheritable(results, False)
        try:
            isolation: Any = type(sys)("squall_isolation")
            path = os.path.join(os.path.dirname(__file__), "isolation.py")
            SourceFileLoader(isolation.__name__, path).exec_module(isolation)
            with isolation.PrivateImports(basis) as imports:
                choose = imports.load("squall.runtime.python.native.choice").choose
                reason, take_over = choose(module, caller, self._pipes, results, imports)
        except Exception as error:
            reason, take_over = f"its Python cannot load Squall's runtime: {error}", None
        line = f"{'native' if take_over else 'wire'} {' '.join(reason.split())[:500]}\n"
        os.write(results, line.encode(errors="replace"))
        if not take_over:
            os.close(results)
        return take_over  # type: ignore[no-any-return]
