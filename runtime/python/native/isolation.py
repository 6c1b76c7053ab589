"""Imports Squall into an interpreter that is the user's, and leaves no trace in its modules.

The user may have another version of a library that Squall needs, or none and a test for that. A
component's file may also be called `select.py` or `numbers.py`. So inside `PrivateImports` those
names mean Squall's libraries and the standard ones. Afterwards, every name means what it did.
"""
# ruff: noqa: PTH119, PTH120, PTH121  # it must not import pathlib

import os
import sys
from _thread import get_ident
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class PrivateImports:
    """`basis` is the worker's description of its own installation, as JSON."""

    def __init__(self, basis: str) -> None:
        self._basis = basis
        self._thread = get_ident()
        compiled = [each for each in sys.path if os.path.basename(each) == "lib-dynload"]
        self._standard = [os.path.dirname(os.__file__), *compiled]
        self._folders = dict.fromkeys(sys.stdlib_module_names, self._standard)
        self._found: dict[str, str | None] = {}  # the file of each name that we have resolved
        self._hidden: dict[str, Any] = {}  # the user's modules that are in the way

    def __enter__(self) -> "PrivateImports":
        sys.meta_path.insert(0, self)
        for name in sys.stdlib_module_names & sys.modules.keys():
            file = getattr(sys.modules[name], "__file__", None)
            if file and not file.startswith(tuple(self._standard)):
                self._hidden |= _remove(name)
        self.basis: dict[str, Any] = self.load("json").loads(self._basis)
        self.supply({"squall": self.basis["squall"]})
        return self

    def supply(self, folders: dict[str, str]) -> None:
        """Take each of these packages from its folder."""
        for name, folder in folders.items():
            self._folders[name] = [folder]
            if name in sys.modules:
                ours = PathFinder.find_spec(name, [folder])
                if not _is_same(getattr(sys.modules[name], "__file__", None), ours):
                    self._hidden |= _remove(name)

    def load(self, name: str) -> "Any":
        __import__(name)
        return sys.modules[name]

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> ModuleSpec | None:
        if name not in self._folders or get_ident() != self._thread:
            return None
        if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
            return None
        if not (spec := PathFinder.find_spec(name, self._folders[name])):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        self._found[name] = spec.origin
        return spec

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        for name, file in self._found.items():
            specs = (e.find_spec(name, None) for e in sys.meta_path if hasattr(e, "find_spec"))
            if name in self._hidden or not _is_same(file, next(filter(None, specs), None)):
                _remove(name)
        sys.modules.update(self._hidden)


def _is_same(file: str | None, spec: ModuleSpec | None) -> bool:
    return bool(file and spec and spec.origin and os.path.samefile(file, spec.origin))


def _remove(package: str) -> "dict[str, Any]":
    names = [each for each in list(sys.modules) if each.partition(".")[0] == package]
    return {each: sys.modules.pop(each) for each in names}
