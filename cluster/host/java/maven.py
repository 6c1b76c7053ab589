"""Fetches jars with Maven, so that the user's mirrors, proxies and credentials all apply.

Maven checks each download against the repository's checksum, and fails if they differ.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from squall.cluster.host.cache import filled_once
from squall.cluster.host.java.jvm import JavaError
from squall.cluster.host.java.storm_jars import (
    USUAL_VERSION,
    fetched_home,
    library_folder,
    numbers,
)

DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"
# Aether's form, which `storm jar --artifacts` takes.
_ARTIFACT = re.compile(
    r"(?P<groupId>[^: ]+):(?P<artifactId>[^: ]+)"
    r"(?::(?P<type>[^: ]*)(?::(?P<classifier>[^: ]+))?)?:(?P<version>[^: ]+)"
)
_LISTED = re.compile(
    r"^ +(\S+):(?:compile|runtime):(/.*?\.jar)(?: \(optional\))?(?: -- .*)?$", re.M
)
# Before Storm 2, one artifact also held the daemons. Maven Central lacks these libraries of theirs.
_NOT_FOR_CLIENTS = (
    *("clj-stacktrace", "clj-time", "clout", "compojure", "hiccup", "ring", "ring-cors"),
    "com.twitter:carbonite",
)
_SHOWN_CHARACTERS = 1500  # of Maven's output


def maven_command() -> list[str]:
    if not (command := shutil.which("mvn")):
        raise JavaError(
            "Jars are fetched with Maven, and there is no `mvn` on the PATH. Install it."
        )
    return [command, "--batch-mode", "--quiet", "--strict-checksums", "-Dstyle.color=never"]


def resolve(
    artifacts: Sequence[str], repositories: Sequence[str] = (), options: Sequence[str] = ()
) -> dict[str, Path]:
    """The jars of these artifacts and of all that they need to run, by their coordinates.

    An artifact is `group:name:version`, followed by `^group:name` for each one to exclude.
    A repository is `name^url`. `options` are for Maven.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pom.xml").write_bytes(_pom(artifacts, repositories))
        listing = Path(folder, "listing")
        goal = f"{DEPENDENCY_PLUGIN}:list", "-DoutputAbsoluteArtifactFilename=true"
        command = [*maven_command(), *options, *goal, f"-DoutputFile={listing}"]
        said = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if said.returncode:
            reason = (said.stdout + said.stderr).replace("\x1b[0m", "").partition("-> [Help")[0]
            raise JavaError(
                f"Maven cannot fetch {', '.join(artifacts)}:\n{reason.strip()[-_SHOWN_CHARACTERS:]}"
            )
        return {name: Path(jar) for name, jar in _LISTED.findall(listing.read_text())}


def _pom(artifacts: Sequence[str], repositories: Sequence[str]) -> bytes:
    project = Element("project")
    _add_texts(project, modelVersion="4.0.0", groupId="squall", artifactId="fetch", version="0")
    dependencies, places = SubElement(project, "dependencies"), SubElement(project, "repositories")
    for each in artifacts:
        coordinates, *excluded = each.split("^")
        if not (match := _ARTIFACT.fullmatch(coordinates)):
            raise JavaError(f"{each} is not a Maven artifact: expected GROUP:NAME:VERSION")
        dependency = _add_texts(SubElement(dependencies, "dependency"), **match.groupdict())
        exclusions = SubElement(dependency, "exclusions")
        for group, name, *_ in (f"{one}:*".split(":") for one in excluded):
            _add_texts(SubElement(exclusions, "exclusion"), groupId=group, artifactId=name)
    for each in repositories:
        name, _, url = each.partition("^")
        if not url:
            raise JavaError(f"{each} is not a Maven repository: expected NAME^URL")
        _add_texts(SubElement(places, "repository"), id=name, url=url)
    return tostring(project)


def _add_texts(parent: Element, **texts: str | None) -> Element:
    for tag, text in texts.items():
        if text:
            SubElement(parent, tag).text = text
    return parent


def copy_jars(artifact: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for jar in resolve([artifact]).values():
        shutil.copyfile(jar, folder / jar.name)


def fetch_storm(version: str) -> Path:
    """Put the jars of that version's workers and clients in the cache, and return their home."""
    if not numbers(version):
        raise JavaError(f"{version} is not a version of Storm, such as {USUAL_VERSION}")
    old = "^".join([f"org.apache.storm:storm-core:{version}", *_NOT_FOR_CLIENTS])
    artifact = f"org.apache.storm:storm-client:{version}" if numbers(version) >= (2,) else old
    return filled_once(
        fetched_home(version), lambda home: copy_jars(artifact, home / library_folder(version))
    )
