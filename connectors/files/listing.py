"""Lists the files that a spout follows, and the places where a missing one may have gone.

A file is listed if a glob matches it, or if it is named like a rotated form of a file that a glob
would match. Such names are the usual ones in `names`, and the schemes learned from where a known
log was found after its rotation. They are the only way to find a file that was both created and
rotated while the spout was down.
"""

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from squall.connectors.files import names
from squall.connectors.files.open_file import FileKey, key_of

_SEARCH_DEPTH = 3  # enough for archive/2025/03/
_SEARCH_ENTRIES = 50_000  # so that a search in a huge tree cannot stall the task


class Glob(NamedTuple):
    """Rotated files that are older than the first use of a glob are not read."""

    pattern: str
    newest_rotated_ns: int  # the modification time of the newest file with a suffix at that point
    first_used_ns: int


class Listed(NamedTuple):
    path: str
    stat: os.stat_result
    origin: str
    is_wanted: bool  # if not, it is read only if it turns out to hold a known log


def stat_of(path: str) -> os.stat_result | None:
    """None unless it is a regular file."""
    with suppress(OSError):
        if S_ISREG((stat := os.stat(path)).st_mode):  # noqa: PTH116 (a Path takes twice as long)
            return stat
    return None


def newest_rotated_ns(pattern: str) -> int:
    files = _list_glob(Glob(pattern, 2**63, 0))
    return max((each.stat.st_mtime_ns for each in files if not each.is_wanted), default=0)


def _paths(pattern: str) -> Iterator[str]:
    return glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute one)


def _list_glob(given: Glob) -> Iterator[Listed]:
    pattern = Path(given.pattern).expanduser()
    name = fnmatch.translate(pattern.name).removesuffix(r"\Z").removesuffix(r"\z")
    exact, suffixed = re.compile(rf"{name}\Z"), re.compile(rf"{name}{names.SUFFIX}")
    prefix = re.split(r"[*?\[]", pattern.stem)[0]
    for path in _paths(str(pattern if pattern.name == "**" else pattern.parent / f"{prefix}*")):
        name = names.base(path)
        if exact.match(name):
            origin, after = names.without_suffix(path), None
        elif suffixed.match(name):
            origin, after = names.without_suffix(path), given.newest_rotated_ns
        elif exact.match(names.without_inner_date(name)):
            origin, after = names.without_inner_date(path), given.first_used_ns
        else:
            continue
        if stat := stat_of(path):
            yield Listed(path, stat, origin, after is None or stat.st_mtime_ns > after)


class Lister:
    def __init__(self, globs: Iterable[Glob]) -> None:
        self._globs = list(globs)
        # By folders and then by shape, each with the time after which its files are wanted.
        self._schemes: dict[str, defaultdict[str, dict[names.Scheme, int]]] = {}
        self._origins = [_origin_matcher(each.pattern) for each in self._globs]

    def learn(self, origin: str, path: str, mtime_ns: int) -> bool:
        """A log that was written at `origin` is now at `path`. Returns whether that is news."""
        is_usual = names.without_suffix(path) == origin
        if is_usual or not (scheme := names.scheme_of(origin, path)):
            return False
        # A stored log may come from a glob that the spout no longer has.
        globs = zip(self._globs, self._origins, strict=True)
        times = [each.first_used_ns for each, matcher in globs if matcher.match(origin)]
        if not times:
            return False
        after = min(*times, mtime_ns)
        known = self._schemes.setdefault(scheme.folders, defaultdict(dict))[scheme.shape]
        is_news = scheme not in known or after < known[scheme]
        if is_news:
            known[scheme] = after
        return is_news

    def list(self) -> dict[FileKey, Listed]:
        files: dict[FileKey, Listed] = {}
        for file in [*(f for each in self._globs for f in _list_glob(each)), *self._list_schemes()]:
            # Links and overlapping globs list a file several times.
            other = files.setdefault(key_of(file.stat), file)
            if (not file.is_wanted, file.path) < (not other.is_wanted, other.path):
                files[key_of(file.stat)] = file
        return files

    def _list_schemes(self) -> Iterator[Listed]:
        for folders, by_shape in self._schemes.items():
            for path in _paths(folders):
                for scheme, after in by_shape.get(names.shape(names.base(path)), {}).items():
                    if scheme.paths.fullmatch(path) and (stat := stat_of(path)):
                        yield Listed(path, stat, scheme.origin, stat.st_mtime_ns > after)


def _origin_matcher(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(str(Path(pattern).expanduser()).replace("**/", "*")))


def nearby(folder: Path) -> Iterator[os.DirEntry[str]]:
    """The files in a folder and below it, and then those in the folders beside it."""

    def entries(folders: list[str]) -> Iterator[os.DirEntry[str]]:
        for each in folders:
            with suppress(OSError), os.scandir(each) as found:
                yield from found

    def walk(top: str, depth: int) -> Iterator[os.DirEntry[str]]:
        level = [top]
        for _ in range(depth + 1):
            parents, level = level, []
            for entry in entries(parents):
                if entry.is_dir(follow_symlinks=False):
                    level.append(entry.path)
                yield entry

    yield from islice(walk(str(folder), _SEARCH_DEPTH), _SEARCH_ENTRIES)
    yield from islice(walk(os.path.normpath(folder / ".."), 1), _SEARCH_ENTRIES)
