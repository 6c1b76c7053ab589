"""Which files a glob takes in, and what rotation does to their names."""

import fnmatch
import glob
import re
from collections.abc import Iterator
from pathlib import Path

_PACKED = r"(?:\.(?:gz|bz2|xz|zst|lz4|zip))?"
_STAMP = r"(?:\.\d+|[._-]\d{4}-?\d\d-?\d\d[\d._T:-]*?|\.old|\.bak)"
_AT_END = re.compile(rf"{_STAMP}?{_PACKED}\Z")  # app.log.1, app.log-20240131.gz
_BEFORE_EXTENSION = re.compile(rf"{_STAMP}(?=\.[A-Za-z]+\Z)")  # app-2024-01-31.log


def matches(pattern: str) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it matches itself, and not just as it was called before rotation."""
    pattern = str(Path(pattern).expanduser())
    name = fnmatch.translate(Path(pattern).name).removesuffix(r"\Z").removesuffix(r"\z")
    shape = re.compile(rf"(?:{name}\Z|{name}(?P<rotated>{_STAMP}?{_PACKED})\Z)")
    wider = pattern if pattern.endswith("*") else f"{pattern}*"
    for path in glob.iglob(wider, recursive=True):  # noqa: PTH207 (Path.glob takes no absolute one)
        if match := shape.match(path.rpartition("/")[2]):
            yield path, not match["rotated"]


def unrotated(path: str) -> str:
    return _AT_END.sub("", path, count=1)


def sources(path: str) -> list[str]:
    """What `unrotated` gives for the files that this one may be a copy of."""
    plain = unrotated(path)
    return list(dict.fromkeys([plain, _BEFORE_EXTENSION.sub("", plain)]))


def may_be_copy(path: str, original: str) -> bool:
    """Rotation never takes a stamp off a name."""
    return unrotated(original) in sources(path) and (
        path != unrotated(path) or original == unrotated(original)
    )
