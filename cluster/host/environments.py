"""Python environments for topologies: built by uv, shared by content, and given this Squall."""

import asyncio
import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import squall
from squall.cluster.host import requirements
from squall.cluster.host.files import private_dir
from squall.stream.errors import SquallError

_UNUSED_SECS = 7 * 86_400  # after which an environment is removed
_SHOWN_CHARACTERS = 3000  # of a failed build's output
# What Squall imports in a task's process.
_LIBRARIES = "fastrlock", "msgpack", "msgspec", "orjson", "thriftpy2"
_SCRIPT = '#!/bin/sh\nexec "${0%/*}/python" -P -m squall.runtime.python "$@"\n'


def user_cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    return home / "squall" / "environments"


def place_of(root: Path, name: str, cache: Path) -> Path:
    """Where the environment for the requirements file `name` in the folder `root` belongs."""
    if not (root / name).is_file():
        raise SquallError(f"The requirements file {name} is not in the topology's code")
    supplied = squall.__file__, _SCRIPT, _LIBRARIES  # an upgrade may change these
    basis = [sys.executable, sys.version, supplied, requirements.digest(root, name)]
    return cache / hashlib.sha256(repr(basis).encode()).hexdigest()[:24]


async def provide(root: Path, name: str, place: Path) -> None:
    """Build it unless it exists. Call this again from time to time while it is in use."""
    if not place.exists():
        _remove_unused(private_dir(place.parent))
        with tempfile.TemporaryDirectory(dir=place.parent, ignore_cleanup_errors=True) as scratch:
            built = await _build(root, name, Path(scratch))
            try:
                built.rename(place)  # so that whatever exists is whole
            except OSError:
                if not place.exists():  # otherwise another process has been quicker
                    raise
    place.touch()


def _remove_unused(cache: Path) -> None:
    for each in cache.iterdir():
        with suppress(OSError), tempfile.TemporaryDirectory(dir=cache) as doomed:
            if each.stat().st_mtime < time.time() - _UNUSED_SECS:
                each.rename(Path(doomed, "old"))


async def _build(root: Path, name: str, scratch: Path) -> Path:
    async def uv(*arguments: str | Path) -> None:
        await _run_uv(list(map(str, arguments)), root, name)

    environment, listed = scratch / "environment", root / name
    await uv("venv", "--relocatable", "--no-project", "--python", sys.executable, environment)
    if name == requirements.PYPROJECT and (root / requirements.LOCK).exists():
        listed = scratch / "locked.txt"
        options = "--frozen", "--no-default-groups", "--no-emit-project", "--no-hashes"
        await uv("export", *options, "--no-emit-package", "squall", "--output-file", listed)
    (scratch / "excluded.txt").write_text("squall")
    # streamparse imports pkg_resources, which newer setuptools lacks.
    is_streamparse = "streamparse" in requirements.text_of(listed).lower()
    (scratch / "constraints.txt").write_text("setuptools<80" if is_streamparse else "")
    await uv(
        *("pip", "install", "--no-editable", "--python", environment),
        *("--requirements", name if listed == root / name else listed),
        *("--excludes", scratch / "excluded.txt", "--constraints", scratch / "constraints.txt"),
        *_libraries_of(requirements.extras(root, name), name),
    )
    _supply_squall(environment)
    return environment


def _libraries_of(extras: set[str], name: str) -> list[str]:
    """Squall itself is supplied, but not what its extras stand for."""
    own = distribution("squall")
    known = own.metadata.get_all("Provides-Extra") or []
    if unknown := extras.difference(known):
        raise SquallError(
            f"{name} asks for squall[{min(unknown)}]. The extras are: {', '.join(known)}"
        )
    listed = [each.partition(";") for each in own.requires or []]
    found = [library for library, _, when in listed if any(f'"{e}"' in when for e in extras)]
    further = requirements.extras_in(" ".join(found)) - extras
    return _libraries_of(extras | further, name) if further else found


async def _run_uv(arguments: list[str], root: Path, name: str) -> None:
    from uv import find_uv_bin

    process = await asyncio.create_subprocess_exec(
        *(find_uv_bin(), "--quiet", "--no-python-downloads", "--color=never", *arguments),
        cwd=root,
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
        raise SquallError(f"Cannot install what {name} asks for:\n{shown}")


def _supply_squall(environment: Path) -> None:
    """As links, and last on the path: the project's own versions of libraries come first."""
    (packages,) = environment.glob("lib/*/site-packages")
    supplied = private_dir(packages / "supplied")
    (supplied / "squall").symlink_to(Path(squall.__file__).parent)
    try:
        paths = {path for library in _LIBRARIES for path in _installed(library)}
    except PackageNotFoundError as error:
        raise SquallError(f"Squall is installed without {error.name}. Install it again.") from None
    for path in paths:
        (supplied / path.name).symlink_to(path)
    (packages / "squall.pth").write_text("supplied\n")
    script = environment / "bin" / "squall-component"
    script.write_text(_SCRIPT)
    script.chmod(0o755)


def _installed(library: str) -> Iterator[Path]:
    """Its folders and files, and those of the libraries that it needs."""
    found = distribution(library)
    names = {each.parts[0] for each in found.files or []} - {"..", "__pycache__"}
    yield from (Path(str(found.locate_file(name))) for name in names)
    for needed in found.requires or []:
        if "extra" not in needed.partition(";")[2]:
            with suppress(PackageNotFoundError):  # needed only on another platform
                yield from _installed(re.split(r"[^\w.-]", needed)[0])
