"""What rotation does to a file's name. No IO.

A file's origin is the path under which it was written, such as `logs/app.log`. Its stem is `app`.
"""

import glob
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

COMPRESSED = r"\.(?:gz|bz2|xz|zst|lz4|zip)"
# The names that are taken for rotated files without other evidence: app.log.1 and
# app.log-20240131, which have a suffix, and app-2024-01-31.log, which has a date inside.
SUFFIX = rf"(?:\.\d+|[._-]\d{{4}}-?\d\d-?\d\d[\d._T:-]*?|\.old)?(?:{COMPRESSED})?\Z"
_INNER_DATE = re.compile(
    r"[._-]20\d\d[._-]?(?:0[1-9]|1[012])[._-]?[0-3]\d[\d._T:-]*?"
    rf"(\.[A-Za-z]+)(?:\.\d+)?(?:{COMPRESSED})?\Z"
)
_NUMBER = re.compile(
    r"\d+|(?<![A-Za-z])(?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)(?![a-z])"
)


def base(path: str) -> str:
    return path.rpartition("/")[2]


def uncompressed(path: str) -> str:
    return re.sub(rf"{COMPRESSED}\Z", "", path)


def is_compressed(path: str) -> bool:
    return path != uncompressed(path)


def without_suffix(path: str) -> str:
    return re.sub(SUFFIX, "", path, count=1)


def without_inner_date(path: str) -> str:
    return _INNER_DATE.sub(r"\1", path, count=1)


def shape(path: str) -> str:
    """The same for all paths that differ only in their numbers, months and compression."""
    return _NUMBER.sub("#", uncompressed(path))


def has_usual_name(path: str, origin: str) -> bool:
    """Whether logrotate could have made the name from the origin's, in whichever folder."""
    name, plain = base(path), base(origin)
    without_index = re.sub(r"\.\d+(?=\.)", "", name, count=1)  # as in app.1.log
    is_suffixed = name.startswith(plain) and is_numbered(path, origin)
    return name != plain and (
        is_suffixed or plain in (without_suffix(name), without_inner_date(name), without_index)
    )


def is_named_after(path: str, origin: str) -> bool:
    """As app.log.bak, app-1.log and "app (copy).log" are after app.log."""
    name, stem = base(path), PurePath(origin).stem
    return name != base(origin) and name.startswith(stem) and not name[len(stem) :][:1].isalnum()


def is_numbered(path: str, origin: str) -> bool:
    """Whether it is named after the origin, with a number or a date added."""
    added = base(uncompressed(path)).removeprefix(PurePath(origin).stem)
    return is_named_after(path, origin) and bool(_NUMBER.search(added))


def likely_names(origins: Iterable[str]) -> re.Pattern[str]:
    """Finds the names of the files that are worth opening in a search for these origins' logs."""
    signs = {re.escape(PurePath(each).suffix or base(each)) for each in origins}
    return re.compile("|".join([rf"{COMPRESSED}\Z", *signs]))


class Scheme(NamedTuple):
    """How the rotated files of one origin are named."""

    origin: str
    folders: str  # a glob
    shape: str  # of the files' names
    paths: re.Pattern[str]


def scheme_of(origin: str, path: str) -> Scheme | None:
    """Generalise from one rotated file: any number may vary, unless the origin has it too."""
    *folders, name = uncompressed(path).split("/")
    before, stem, after = name.partition(PurePath(origin).stem)
    fixed = origin.split("/")
    varying = [each for each in folders if each not in fixed]
    if not stem or not _NUMBER.search("/".join([*varying, before, after])):
        return None

    def as_regex(text: str) -> str:
        return f"(?:{_NUMBER.pattern})".join(map(re.escape, _NUMBER.split(text)))

    def as_glob(text: str) -> str:
        return "*".join(map(glob.escape, _NUMBER.split(text)))

    parts = [as_regex(each) if each in varying else re.escape(each) for each in folders]
    parts.append(f"{as_regex(before)}{re.escape(stem)}{as_regex(after)}(?:{COMPRESSED})?")
    globs = [as_glob(each) if each in varying else glob.escape(each) for each in folders]
    return Scheme(origin, "/".join([*globs, "*"]), shape(name), re.compile("/".join(parts)))
