"""Zips a topology's code for upload."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from squall.cluster.archive import RESOURCES
from squall.stream.errors import SquallError

_NEVER = {".git", ".hg", ".svn", "__pycache__"}


def package(topology_file: Path, output: IO[bytes], max_bytes: int) -> None:
    """Take the `resources/` folder beside the file, or else the file's own folder."""
    project = topology_file.absolute().parent
    chosen = (project / RESOURCES).is_dir()
    zip_folder(project / RESOURCES if chosen else project, RESOURCES, output, max_bytes, chosen)


def zip_folder(
    folder: Path, name: str, output: IO[bytes], max_bytes: int, keep_private: bool
) -> None:
    paths, size = [], 0
    for path in _walk(folder, keep_private, above=frozenset()):
        if os.fsencode(path.name).decode(errors="replace") != path.name:
            raise SquallError(f"Cannot pack {str(path)!a}: its name is not UTF-8")
        paths.append(path)
        size += path.stat().st_size if path.is_file() else 0
        if size > max_bytes:
            raise SquallError(
                f"{folder} holds more than nimbus.max.code.bytes, {max_bytes:,}. "
                f"Put the components in a `{RESOURCES}` folder beside the topology file."
            )
    with zipfile.ZipFile(
        output, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for path in paths:
            archive.write(path, name / path.relative_to(folder))


def _is_private(path: Path) -> bool:
    """Secrets and virtual environments, which lie about in a project's own folder."""
    return path.name == ".env" or path.name.startswith(".env.") or (path / "pyvenv.cfg").exists()


def _walk(folder: Path, keep_private: bool, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, because the workers' hosts will not have what they point to."""
    real = folder.resolve()
    for path in [] if real in above else sorted(folder.iterdir()):
        if path.name in _NEVER or (not keep_private and _is_private(path)):
            continue
        if path.is_file() or path.is_dir():
            yield path
        if path.is_dir():
            yield from _walk(path, keep_private, above | {real})
