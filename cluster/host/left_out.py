"""Explains an error that is due to a file which was left out of the topology's upload.

The client lists what it left out in a file among the code. Tasks may be in any language, so the
list is matched against the text of their errors.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

LIST_FILE = ".squall-left-out.json"
Reasons = dict[str, str]  # why each file or folder was left out, by its path in the code

_MISSING = re.compile(r"No such file|FileNotFound|ENOENT|No module named|Cannot find module")
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,]+)""")


def explain(error: str, code: Path) -> str:
    """The error's text, and the reason if it says that a left-out file in `code` is missing."""
    if lines := [each for each in error.splitlines() if _MISSING.search(each)]:
        with suppress(OSError, ValueError, TypeError):  # most uploads have no such list
            reasons = dict(json.loads((code / LIST_FILE).read_bytes()))
            words = ["".join(each) for line in lines for each in _WORD.findall(line)]
            paths = [path for word in words for path in _paths_meant(word, code)]
            if path := next((each for each in paths if each in reasons), None):
                return f"{error.rstrip()}\n{describe(path, reasons[path])}"
    return error


def describe(path: str, reason: str) -> str:
    return f"{path} was not uploaded, because {reason}."


def _paths_meant(word: str, code: Path) -> list[str]:
    """The word as a path and as a Python or Node module, and the folders that would hold it."""
    module = word.replace(".", "/")
    names = word, f"{word}.js", module, f"{module}.py"
    paths = [Path(os.path.relpath(os.path.realpath(code / each), code.resolve())) for each in names]
    return [str(each) for path in paths for each in (path, *path.parents)]
