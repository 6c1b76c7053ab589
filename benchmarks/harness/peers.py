"""Install Apache Storm and the other systems that Squall is compared with into the user's cache."""

import hashlib
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from squall.cluster.host.cache import cache_home, filled_once
from squall.cluster.host.java.maven import DEPENDENCY_PLUGIN, maven_command
from squall.cluster.host.java.storm_jars import USUAL_VERSION
from squall.stream.errors import SquallError

STORM_VERSION = USUAL_VERSION
BYTEWAX = "bytewax[kafka]==0.21.1"
# With later versions of OpenTelemetry, Pathway fails at import.
PATHWAY = "pathway==0.33.0 opentelemetry-sdk<1.40 opentelemetry-exporter-otlp-proto-grpc<1.40"
POM = Path(__file__).parents[1] / "storm" / "pom.xml"
COPY_DEPENDENCIES = f"{DEPENDENCY_PLUGIN}:copy-dependencies"
# Unlike later ones, this version takes a jar without resolving its POM.
COPY_ALONE = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy"


class PeerError(SquallError):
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
    """Return the folder of jars for Storm's daemons, worker and client."""
    require("java")
    return maven("storm", COPY_DEPENDENCIES, f"-Dstorm.version={STORM_VERSION}", pom=POM)


def multilang(suffix: str, version: str = STORM_VERSION) -> bytes:
    """Return Storm's own multilang library. `suffix` is py, js or rb."""
    name = "multilang-" + {"py": "python", "js": "javascript", "rb": "ruby"}[suffix]
    artifact = f"-Dartifact=org.apache.storm:{name}:{version}"
    [jar] = maven(name, COPY_ALONE, artifact).iterdir()
    with zipfile.ZipFile(jar) as archive:
        return archive.read(f"resources/storm.{suffix}")


def packages(requirement: str) -> Path:
    """Return a folder with that Python package and its dependencies, separate from Squall's.

    Limits on its dependencies may follow the package, after spaces.
    """
    install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--compile-bytecode"]
    command = [*install, "--target", ".", *requirement.split()]
    name = requirement.partition("=")[0].partition("[")[0]
    return installed(name, f"{requirement} {sys.version}", lambda _: command)


def maven(name: str, *arguments: str, pom: Path | None = None) -> Path:
    """Return the folder into which Maven, given these arguments, has copied jars."""
    text = pom.read_text() if pom else ""

    def install(folder: Path) -> list[str]:
        if pom:
            (folder / "pom.xml").write_text(text)
        return [*maven_command(), *arguments, f"-DoutputDirectory={folder / 'lib'}"]

    return installed(name, repr([arguments, text]), install) / "lib"


def installed(name: str, recipe: str, command: Callable[[Path], list[str]]) -> Path:
    """Return a cache folder in which `command` has run. It runs only once for each `recipe`."""
    folder = cache_home() / "peers" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"

    def install(staged: Path) -> None:
        print(f"Installing {name} into {folder}", file=sys.stderr)
        result = subprocess.run(command(staged), cwd=staged, capture_output=True, text=True)
        if result.returncode:
            raise PeerError(f"Could not install {name}:\n{result.stdout}{result.stderr}")

    return filled_once(folder, install)
