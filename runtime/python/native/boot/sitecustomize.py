"""Runs as a child's Python starts. It hides the worker's offer, and waits for a known library.

The child may be on any Python, even 2.7, so this file keeps to the syntax that all of them share.
"""
# ruff: noqa: PTH100, PTH109, PTH118, PTH120  # it must not import pathlib

import os
import sys

_this_module = sys.modules[__name__]  # Python 2 would clear our globals once it has left that dict
_folder = os.path.dirname(os.path.abspath(__file__))
_offer = os.environ.pop("SQUALL_NATIVE", None)
_pipes = os.environ.pop("SQUALL_PIPES", None)

# Leave the paths as they would be without the offer. A wrapper script may have added to them. If
# the variable was unset, `$PYTHONPATH:lib` would then hold an empty entry for the current folder.
_was_unset = os.environ.pop("SQUALL_PYTHONPATH_WAS_UNSET", None)
_entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
_leaves_gap = _was_unset and _entries != [_folder]
_entries = ["" if each == _folder else each for each in _entries if each != _folder or _leaves_gap]
if _entries:
    os.environ["PYTHONPATH"] = os.pathsep.join(_entries)
sys.path[:] = [os.getcwd() if e == _folder else e for e in sys.path if e != _folder or _leaves_gap]

if _offer and _pipes and sys.version_info >= (3, 11):
    from importlib.machinery import SourceFileLoader

    _start = type(sys)("squall_start")
    _start.__file__ = os.path.join(os.path.dirname(_folder), "start.py")
    SourceFileLoader(_start.__name__, _start.__file__).exec_module(_start)
    _start.watch(_offer, _pipes)

# Now run the user's own. If there is none, Python expects this ImportError and ignores it.
if __name__ == "sitecustomize":
    del sys.modules[__name__]
    __import__(__name__)
