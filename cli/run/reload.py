"""`squall run --reload`: notices when a project's files change."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from watchfiles import awatch

from squall.projects.project import Project
from squall.stream.errors import SquallError

_QUIET_MILLIS = 50  # an editor saves in several steps


async def watch(project: Project, changed: asyncio.Event) -> None:
    """Set `changed` whenever a file in the topology's package changes.

    A file to which this command's output is redirected does not count, or reloads would never end.
    """
    before = _files(project)
    folders = {project.root, project.file.parent}
    async for changes in awatch(*folders, step=_QUIET_MILLIS):
        now = await asyncio.to_thread(_files, project)
        touched = {Path(path).resolve() for _, path in changes} & (before | now)
        if not all(map(_is_output, touched)):
            changed.set()
        before = now


def _is_output(path: Path) -> bool:
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _files(project: Project) -> set[Path]:
    paths = [project.file]
    with suppress(OSError, SquallError):  # the reload will report the error
        paths += project.contents().values()
    return {each.resolve() for each in paths if not each.is_dir()}
