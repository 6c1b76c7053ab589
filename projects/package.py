"""Chooses a topology's files, and zips them for upload."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pathspec import GitIgnoreSpec

from squall.cluster.host.archive import RESOURCES
from squall.stream.errors import SquallError

Contents = dict[Path, Path]  # each file or folder, by its path in the archive
_Rules = list[tuple[Path, GitIgnoreSpec]]  # each with its folder, the outermost first

_NEVER = {".git", ".hg", ".svn", "__pycache__"}
_ENVIRONMENT_MARKS = "pyvenv.cfg", "conda-meta"


def folder_contents(folder: Path, everything: bool, project: Path | None = None) -> Contents:
    """Unless it is to be `everything`, without secrets, environments and what git ignores.

    The rules of a `project` that it is in count even without a repository.
    """
    folder = folder.absolute()
    rules = None if everything else _rules_above(folder, project or folder)
    return {path.relative_to(folder): path for path in _walk(folder, rules, frozenset())}


def write_zip(contents: Contents, prefix: str, output: IO[bytes], max_bytes: int) -> None:
    size = 0
    for name, path in contents.items():
        if os.fsencode(name).decode(errors="replace") != str(name):
            raise SquallError(f"Cannot pack {str(path)!a}: its name is not UTF-8")
        size += path.stat().st_size if path.is_file() else 0
        if size > max_bytes:
            raise SquallError(
                f"With {path}, the code is larger than nimbus.max.code.bytes, {max_bytes:,}. List "
                f"what to leave out in .gitignore, or give a Flux file a `{RESOURCES}` folder."
            )
    with zipfile.ZipFile(
        output, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for name, path in contents.items():
            archive.write(path, prefix / name)


def _rules_in(folder: Path) -> _Rules:
    path = folder / ".gitignore"
    if not path.is_file():
        return []
    lines = os.fsdecode(path.read_bytes()).removeprefix("\ufeff").splitlines()
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise SquallError(f"{path}: {error}") from None


def _rules_above(folder: Path, project: Path) -> _Rules:
    """Those of the repository that it is in, unless they ignore the folder itself."""
    top = next((each for each in [folder, *folder.parents] if (each / ".git").exists()), project)
    above = [each for each in reversed(folder.parents) if each.is_relative_to(top)]
    rules = [rule for each in above for rule in _rules_in(each)]
    return [] if _is_ignored(folder, rules) else rules


def _is_ignored(path: Path, rules: _Rules) -> bool:
    ending = "/" if path.is_dir() else ""
    verdicts = (
        spec.check_file(f"{path.relative_to(base)}{ending}").include for base, spec in rules[::-1]
    )
    return next((each for each in verdicts if each is not None), False)


def _is_private(path: Path) -> bool:
    if path.name.endswith((".env", ".envs", ".envrc")) or path.name.startswith(".env."):
        return True
    return path.is_dir() and any((path / each).exists() for each in _ENVIRONMENT_MARKS)


def _walk(folder: Path, rules: _Rules | None, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, because the workers' hosts will not have what they point to."""
    real = folder.resolve()
    rules = None if rules is None else rules + _rules_in(folder)
    for path in [] if real in above else sorted(folder.iterdir()):
        if path.name in _NEVER:
            continue
        if rules is not None and (_is_ignored(path, rules) or _is_private(path)):
            continue
        if path.is_file() or path.is_dir():
            yield path
        if path.is_dir():
            yield from _walk(path, rules, above | {real})
