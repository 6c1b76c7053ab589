"""Builds topologies' Python environments with uv, and caches them.

An environment holds the project's requirements, and links to the Squall that built it and to the
libraries that Squall needs in a task. Squall itself is never installed from an index, where the
name is not ours. A project with a `uv.lock` gets exactly the files that the lock names.

An environment is never changed once it is built. Its folder's name has two parts: a digest of this
installation of Squall and Python, and a digest of the requirements. So topologies with the same
requirements share an environment, and an upgrade that would break one leads to a new one.
"""

import asyncio
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import squall
from squall.cluster.host import requirements
from squall.cluster.host.cache import cache_home
from squall.cluster.host.files import private_dir
from squall.stream.errors import SquallError

_UNUSED_SECS = 7 * 86_400  # an environment that is unused for this long is removed
_SHOWN_CHARACTERS = 3000  # of a failed build's output
# The libraries that Squall imports in a task's process.
_LIBRARIES = "fastrlock", "msgpack", "msgspec", "orjson", "thriftpy2"
_SCRIPT = '#!/bin/sh\nexec "${0%/*}/python" -P -m squall.runtime.python "$@"\n'


def user_cache() -> Path:
    return cache_home() / "environments"


def path_for(root: Path, name: str, cache_dir: Path) -> Path:
    """Where the environment for the requirements file `name` in the folder `root` belongs."""
    if not (root / name).is_file():
        raise SquallError(f"The requirements file {name} is not in the topology's code")
    return cache_dir / f"{_installation_digest()}-{requirements.digest(root, name)[:24]}"


def is_current(path: Path, cache_dir: Path) -> bool:
    """False if the environment's path was chosen before an upgrade, or in another cache."""
    return path.parent == cache_dir and path.name.startswith(f"{_installation_digest()}-")


@cache
def _installation_digest() -> str:
    """The linked paths include `.dist-info` folders, whose names hold the libraries' versions."""
    python = sys.executable, sys.version
    basis = python, _linked_paths(), _SCRIPT, distribution("squall").requires
    return hashlib.sha256(repr(basis).encode()).hexdigest()[:12]


async def provide(root: Path, name: str, path: Path) -> None:
    """Build the environment unless it exists. Call this regularly, or it counts as unused."""
    if not path.exists():
        with _scratch_dir(path.parent) as scratch:
            _remove_unused(path.parent)
            built = await _build(root, name, Path(scratch))
            try:
                built.rename(path)  # atomic, so that nobody sees half an environment
            except OSError:
                if not path.exists():  # if it does, another process has just built the same
                    raise
    with suppress(OSError):  # a read-only cache can still be used
        path.touch()


async def check_lock(root: Path, name: str) -> None:
    """Refuse a lock file that is out of date.

    Call this in the project's own folder: the verdict depends on the user's uv settings and on
    paths outside the project, which a supervisor does not have.
    """
    if lock := requirements.lock_of(root, name):
        # Online, uv would resolve a stale lock, and might ask a public index for private names.
        check = "lock", "--check", "--offline", "--python", sys.executable
        problem = f"{lock} does not match {name}. Run `uv lock`, and try again. uv says"
        await _run_uv([*check], root / lock.parent, problem)


def _scratch_dir(cache_dir: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(dir=private_dir(cache_dir), ignore_cleanup_errors=True)
    except OSError as error:
        setting = "XDG_CACHE_HOME" if cache_dir == user_cache() else "supervisor.environments.dir"
        raise SquallError(
            f"Cannot build a Python environment in {cache_dir}: {error.strerror}. "
            f"Set {setting} to a folder that can be written."
        ) from None


def _remove_unused(cache_dir: Path) -> None:
    for each in cache_dir.iterdir():
        with suppress(OSError), tempfile.TemporaryDirectory(dir=cache_dir) as trash:
            if each.stat().st_mtime < time.time() - _UNUSED_SECS:
                each.rename(Path(trash, "old"))


async def _build(root: Path, name: str, scratch: Path) -> Path:
    environment, problem = scratch / "environment", f"Cannot install what {name} asks for"
    create = "venv", "--relocatable", "--no-project", "--python", sys.executable
    await _run_uv([*create, environment], root, problem)
    if lock := requirements.lock_of(root, name):
        # Unlike an exported list, `sync` takes each file from its locked URL, and checks its hash.
        sync = "sync", "--frozen", "--no-default-groups", "--no-editable", "--python", environment
        skipped = "--no-install-project", "--no-install-package", "squall"
        variables = {"UV_PROJECT_ENVIRONMENT": str(environment)}
        await _run_uv([*sync, *skipped], root / lock.parent, problem, variables)
    else:
        install = "pip", "install", "--no-editable", "--python", environment
        await _run_uv([*install, *_unlocked_arguments(root, name, scratch)], root, problem)
    _link_squall(environment)
    return environment


def _unlocked_arguments(root: Path, name: str, scratch: Path) -> list[str | Path]:
    requirements.refuse_unread_indexes(root, name)
    listed = requirements.listed(root, name)
    excluded, constraints = scratch / "excluded.txt", scratch / "constraints.txt"
    excluded.write_text("squall")
    # streamparse imports pkg_resources, which newer setuptools lacks.
    constraints.write_text("setuptools<80" if requirements.named(listed, "streamparse") else "")
    extras = {extra for each in requirements.named(listed, "squall") for extra in each.extras}
    return [
        *("--requirements", name, "--excludes", excluded, "--constraints", constraints),
        *_libraries_of(set(map(canonicalize_name, extras)), name),
    ]


def _libraries_of(extras: set[str], name: str) -> list[str]:
    """The libraries that these extras of Squall's add."""
    own = distribution("squall")
    known = own.metadata.get_all("Provides-Extra") or []
    if unknown := extras.difference(known):
        raise SquallError(
            f"{name} asks for Squall's extra `{min(unknown)}`. The extras are: {', '.join(known)}"
        )
    libraries = []
    for each in map(Requirement, own.requires or []):
        is_wanted = any(requirements.applies(each, extra) for extra in extras)
        if is_wanted and not requirements.applies(each):
            each.marker = None
            libraries.append(str(each))
    return libraries


async def _run_uv(
    arguments: list[str | Path], folder: Path, problem: str, variables: dict[str, str] | None = None
) -> None:
    """If uv fails, raise an error of `problem` and uv's own words."""
    from uv import find_uv_bin

    process = await asyncio.create_subprocess_exec(
        *(find_uv_bin(), "--quiet", "--no-python-downloads", "--color=never", *arguments),
        cwd=folder,
        env=os.environ | (variables or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        process_group=0,
    )
    try:
        _, output = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    if process.returncode:
        shown = output.decode(errors="replace").strip()[-_SHOWN_CHARACTERS:]
        if "Failed to initialize cache" in shown:
            setting = "UV_CACHE_DIR" if os.environ.get("UV_CACHE_DIR") else "XDG_CACHE_HOME"
            problem = f"uv needs a cache. Set {setting} to a folder that can be written. uv says"
        raise SquallError(f"{problem}:\n{shown}")


def _link_squall(environment: Path) -> None:
    """The links come last on the import path, so the project's own versions of libraries win."""
    (packages,) = environment.glob("lib/*/site-packages")
    links = private_dir(packages / "supplied")
    for path in _linked_paths():
        (links / path.name).symlink_to(path)
    (packages / "squall.pth").write_text(f"{links.name}\n")
    script = environment / "bin" / "squall-component"
    script.write_text(_SCRIPT)
    script.chmod(0o755)


def _linked_paths() -> list[Path]:
    try:
        libraries = {path for library in _LIBRARIES for path in _installed_paths(library)}
    except PackageNotFoundError as error:
        raise SquallError(f"Squall is installed without {error.name}. Install it again.") from None
    return [Path(squall.__file__).parent, *sorted(libraries)]


def _installed_paths(library: str) -> Iterator[Path]:
    """The library's top-level folders and files, and those of the libraries that it needs."""
    found = distribution(library)
    names = {each.parts[0] for each in found.files or []} - {"..", "__pycache__"}
    yield from (Path(str(found.locate_file(name))) for name in names)
    for needed in filter(requirements.applies, map(Requirement, found.requires or [])):
        yield from _installed_paths(needed.name)
