"""Install real Apache Storm from Maven into the user's cache. Needs only the standard library."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

STORM_VERSION = "2.8.3"
POM = Path(__file__).with_name("storm") / "pom.xml"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


class PeerError(Exception):
    """Storm cannot be installed or run on this machine."""


def require(program: str) -> str:
    """Return the path of `program`, or say that it is missing."""
    path = shutil.which(program)
    if path is None:
        raise PeerError(
            f"`{program}` is not on PATH: Apache Storm needs Java 17 or later and Maven"
        )
    return path


def storm_lib() -> Path:
    """Return the folder of jars for Storm's daemons, worker and client, installing it once."""
    require("java")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    # The digest makes an edited pom install afresh.
    digest = hashlib.sha256(POM.read_bytes()).hexdigest()[:8]
    lib = cache / "squall" / "peers" / f"storm-{STORM_VERSION}-{digest}" / "lib"
    if not lib.is_dir():
        _install(lib)
    return lib


def _install(lib: Path) -> None:
    maven = require("mvn")
    print(f"Installing Apache Storm {STORM_VERSION} into {lib}", file=sys.stderr)
    lib.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place when complete, so an interrupted download never passes for an install.
    with tempfile.TemporaryDirectory(dir=lib.parent) as scratch:
        shutil.copy(POM, scratch)
        staged = Path(scratch, "lib")
        properties = [f"-Dstorm.version={STORM_VERSION}", f"-DoutputDirectory={staged}"]
        result = subprocess.run(
            [maven, "--batch-mode", "--quiet", COPY_DEPENDENCIES, *properties],
            cwd=scratch,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise PeerError(f"Maven could not install Storm:\n{result.stdout}{result.stderr}")
        try:
            staged.rename(lib)
        except OSError:
            if not lib.is_dir():  # Otherwise a concurrent install finished first.
                raise
