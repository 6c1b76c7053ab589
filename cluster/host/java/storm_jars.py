"""Finds Storm's own classes, which Java components and Java clients run on.

If STORM_HOME is set, its release is the only one. Otherwise the releases are those that
`squall java fetch` has put in the user's cache, where each is laid out like a STORM_HOME.

A topology holds serialized objects of Storm's classes, and those change between minor versions. So
it runs only on the minor version that built it. A client only builds topologies, and may be of any
version.
"""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from squall.cluster.host.archive import UNREADABLE
from squall.cluster.host.cache import cache_home
from squall.cluster.host.java.jvm import JavaError, Jvm, find_jvm

USUAL_VERSION = "2.8.3"  # which messages suggest, and the tests use
VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)[\w.-]*", re.ASCII)
_HOSTED = range(1, 9)  # the minor versions of Storm 2 that Java components run on
_HOSTED_TEXT = f"Storm 2.{_HOSTED[0]} to 2.{_HOSTED[-1]}"
_FIRST_CLASS_FORMAT = 44  # a class file's major version, less this, is the Java that it needs


def numbers(version: str) -> tuple[int, ...]:
    """The major, minor and patch numbers, or none if the text is not a version."""
    match = VERSION.fullmatch(version)
    return tuple(map(int, match.groups())) if match else ()


def is_hosted(version: str) -> bool:
    return numbers(version)[:1] == (2,) and numbers(version)[1] in _HOSTED


def version_problem(version: str | None) -> str | None:
    """Why no host could run the Java components of a topology which names that version."""
    if version is None or not numbers(version) or is_hosted(version):
        return None
    return (
        f"The topology was submitted with Storm {version}, and Java components run on "
        f"{_HOSTED_TEXT}. Submit it with one of those: run "
        f"`squall java fetch {USUAL_VERSION}`, and then `squall jar`."
    )


def fetched_home(version: str) -> Path:
    return cache_home() / "java" / f"storm-{version}"


def library_folder(version: str) -> str:
    """Storm 2 keeps the jars of workers and clients apart from those of its daemons."""
    return "lib-worker" if numbers(version) >= (2,) else "lib"


class Storm(NamedTuple):
    """One release of Storm's jars, and the JVM to run them."""

    jvm: Jvm
    version: str
    home: Path

    @property
    def class_path(self) -> list[str]:
        """That of a Storm worker or client."""
        return self._class_path(library_folder(self.version))

    @property
    def server_class_path(self) -> list[str]:
        """It adds Storm's daemons, which only a whole release has."""
        return self._class_path("lib") if (self.home / "lib").is_dir() else self.class_path

    def _class_path(self, library: str) -> list[str]:
        folders = [self.home / library, self.home / "extlib"]
        extra = os.environ.get("STORM_EXT_CLASSPATH", "").split(os.pathsep)
        return [*(f"{each}/*" for each in folders if each.is_dir()), *filter(None, extra)]


class Release(Struct, frozen=True):
    version: str
    home: str
    needs_java: int


class Inventory(Struct, frozen=True):
    """What this host has for running Java."""

    java: int | None
    java_problem: str | None  # why there is no JVM
    storm_home: str | None
    releases: tuple[Release, ...]  # the oldest first

    def for_topology(self, version: str | None) -> Release:
        """A topology that names no version gets the newest release."""
        if version is None or not numbers(version):
            return self._newest([each for each in self.releases if is_hosted(each.version)], None)
        if problem := version_problem(version):
            raise JavaError(problem)
        return self.for_client(version)

    def check_trident(self, version: str | None) -> None:
        """Before Storm 2.4, Trident's ZooKeeper client cannot connect on Java 14 or later."""
        release = self.for_topology(version)
        if numbers(release.version) < (2, 4) and (self.java or 0) >= 14:
            raise JavaError(
                f"Trident on Storm {release.version} needs Java 13 or earlier, and `java` is "
                f"{self.java}. Set JAVA_HOME to Java 11, or submit it with Storm 2.4 or later."
            )

    def for_client(self, version: str | None) -> Release:
        minor = numbers(version or "")[:2]
        fitting = [each for each in self.releases if numbers(each.version)[: len(minor)] == minor]
        return self._newest(
            [each for each in fitting if each.version == version] or fitting, version
        )

    def _newest(self, fitting: list[Release], version: str | None) -> Release:
        problems = [self.java_problem, None if fitting else self._lacking(version)]
        if any(problems):
            raise JavaError(" ".join(filter(None, problems)))
        release = fitting[-1]
        if release.needs_java > (self.java or 0):
            raise JavaError(
                f"Storm {release.version} needs Java {release.needs_java} or later, and `java` is "
                f"{self.java}. Install a newer one, or set JAVA_HOME to it."
            )
        return release

    def _lacking(self, version: str | None) -> str:
        fetch = f"`squall java fetch {version or USUAL_VERSION}`"
        wanted = f"Storm {version}" if version else _HOSTED_TEXT
        if self.storm_home is None:
            return (
                f"There are no jars of {wanted} in {fetched_home('*').parent}. "
                f"Run {fetch}, or set STORM_HOME to a release."
            )
        has = f"is Storm {self.releases[0].version}" if self.releases else "has no jars of Storm"
        return (
            f"STORM_HOME ({self.storm_home}) {has}, and {wanted} is needed. "
            f"Set it to such a release, or unset it and run {fetch}."
        )


def inventory() -> Inventory:
    try:
        java, problem = find_jvm().major, None
    except JavaError as error:
        java, problem = None, str(error)
    storm_home = os.environ.get("STORM_HOME") or None
    homes = [Path(storm_home).absolute()] if storm_home else _fetched_homes()
    releases = [release for home in homes for release in _releases_in(home)]
    releases.sort(key=lambda each: numbers(each.version))
    return Inventory(java, problem, storm_home, tuple(releases))


def find_storm(version: str | None) -> Storm:
    """The jars that run the Java components of a topology which names `version`."""
    return _with_jvm(inventory().for_topology(version))


def find_client(version: str | None) -> Storm:
    """The jars of that version of Storm's client, or of the newest here."""
    return _with_jvm(inventory().for_client(version))


def _with_jvm(release: Release) -> Storm:
    return Storm(find_jvm(), release.version, Path(release.home))


def _fetched_homes() -> list[Path]:
    every = fetched_home("*")
    return list(every.parent.glob(every.name))


def _releases_in(home: Path) -> Iterator[Release]:
    """Yield the release in that folder, if there is one and its main jar can be read."""
    jars = [*home.glob("lib-worker/storm-client-*.jar"), *home.glob("lib/storm-core-[01].*.jar")]
    for jar in jars:
        version = jar.stem.split("-", 2)[2]
        with suppress(OSError, IndexError, *UNREADABLE):
            if numbers(version):
                yield Release(version, str(home), _java_needed(jar, jar.stat().st_mtime))


@cache
def _java_needed(jar: Path, _modified: float) -> int:
    with zipfile.ZipFile(jar) as archive:
        names = [each for each in archive.namelist() if each.endswith("/storm/Config.class")]
        return int.from_bytes(archive.read(names[0])[6:8]) - _FIRST_CLASS_FORMAT
