"""Installs the runtime's compiled libraries for a Python that is not the worker's.

A component's interpreter runs this with the worker's own: `PYTHON SUFFIX LIBRARY...`. It prints a
folder in Squall's cache that holds the worker's versions of those libraries, built for that Python.
"""

import fcntl
import hashlib
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from uv import find_uv_bin

from squall.cluster.host.environments import user_cache
from squall.cluster.host.files import private_dir

_INSTALL_SECS = 30  # well within the time that a child has to start
_RETRY_SECS = 600  # so that a host without an index does not make every start wait


def provide(python: str, suffix: str, libraries: list[str]) -> Path:
    """`suffix` ends the names of that Python's compiled modules. It stands for its ABI."""
    pins = [f"{each}=={version(each)}" for each in libraries]
    name = hashlib.sha256(repr([suffix, pins]).encode()).hexdigest()[:16]
    folder = private_dir(user_cache().with_name("libraries")) / name
    failure = folder.with_suffix(".failed")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tasks start together
        if folder.exists():
            return folder
        if not failure.exists() or time.time() - failure.stat().st_mtime > _RETRY_SECS:
            if not (problem := _install(python, pins, folder)):
                return folder
            failure.write_text(f"Cannot install {', '.join(pins)} for {python}: {problem}")
        sys.exit(failure.read_text())


def _install(python: str, pins: list[str], folder: Path) -> str | None:
    """Return what went wrong, if anything."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch, "libraries")
        install = find_uv_bin(), "--quiet", "pip", "install", "--only-binary=:all:", "--no-deps"
        command = *install, "--python", python, "--target", str(staged), *pins
        try:
            done = subprocess.run(
                command, cwd=scratch, capture_output=True, text=True, timeout=_INSTALL_SECS
            )
        except subprocess.TimeoutExpired:
            return f"uv took over {_INSTALL_SECS} s"
        if done.returncode:
            return done.stderr.strip()[:200] or "uv failed"
        staged.rename(folder)
        return None


if __name__ == "__main__":
    print(provide(sys.argv[1], sys.argv[2], sys.argv[3:]))
