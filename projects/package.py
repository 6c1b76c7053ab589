"""Chooses a topology's files, and zips them for upload."""

import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pathspec import GitIgnoreSpec

from squall.cluster.host.archive import RESOURCES
from squall.cluster.host.left_out import LIST_FILE, Reasons
from squall.stream.errors import SquallError

Contents = dict[Path, Path]  # each file or folder, by its path in the archive
_Rules = list[tuple[Path, GitIgnoreSpec]]  # each with its folder, the outermost first

_NEVER_PACKED = {".git", ".hg", ".svn", "__pycache__"}
_ENVIRONMENT_MARKS = "pyvenv.cfg", "conda-meta"


class Selection(NamedTuple):
    contents: Contents
    left_out: Reasons


def folder_contents(folder: Path, everything: bool, project: Path | None = None) -> Selection:
    """Leaves out secrets, environments and what git ignores, unless asked for `everything`.

    The .gitignore files between `project` and the folder count even without a repository.
    """
    folder = folder.absolute()
    rules = None if everything else _rules_above(folder, project or folder)
    found = list(_walk(folder, rules, frozenset()))
    return Selection(
        {path.relative_to(folder): path for path, reason in found if not reason},
        {str(path.relative_to(folder)): reason for path, reason in found if reason},
    )


def write_zip(
    selection: Selection, prefix: str, output: IO[bytes], max_bytes: int, jar: Path | None = None
) -> None:
    """With a `jar`, the archive also has its files, except those that the selection replaces."""
    contents, left_out = selection
    if jar and not contents:
        with jar.open("rb") as whole:
            shutil.copyfileobj(whole, output)
        return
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
        if jar:
            _add_missing(jar, archive)
        if left_out:
            archive.writestr(zipfile.ZipInfo(f"{prefix}/{LIST_FILE}"), json.dumps(left_out))


def _add_missing(jar: Path, archive: zipfile.ZipFile) -> None:
    present = set(archive.namelist())
    with zipfile.ZipFile(jar) as source:
        for entry in {each.filename: each for each in source.infolist()}.values():
            if entry.filename not in present:
                archive.writestr(entry, source.read(entry), compresslevel=1)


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
    """The rules of the folder's parents in its repository, unless they ignore the folder itself."""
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


def _reason_to_leave_out(path: Path, rules: _Rules) -> str | None:
    if path.name.endswith((".env", ".envs", ".envrc")) or path.name.startswith(".env."):
        return "files of that name usually hold secrets"
    if path.is_dir() and any((path / each).exists() for each in _ENVIRONMENT_MARKS):
        return "it is a Python environment"
    return "a .gitignore file lists it" if _is_ignored(path, rules) else None


def _walk(
    folder: Path, rules: _Rules | None, above: frozenset[Path]
) -> Iterator[tuple[Path, str | None]]:
    """Yields each path, with the reason if it is left out.

    Links are followed, because the workers' hosts will not have what they point to.
    """
    real = folder.resolve()
    rules = None if rules is None else rules + _rules_in(folder)
    for path in [] if real in above else sorted(folder.iterdir()):
        if path.name in _NEVER_PACKED:
            continue
        reason = None if rules is None else _reason_to_leave_out(path, rules)
        if path.is_file() or path.is_dir():
            yield path, reason
        if path.is_dir() and not reason:
            yield from _walk(path, rules, above | {real})
