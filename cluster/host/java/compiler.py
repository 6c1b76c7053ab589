"""Compiles Java source against Storm's jars, into the user's cache.

Squall ships its Java as source, because one set of classes would not fit every version of Storm.
A JDK has a compiler. For a JRE, `squall java fetch` brings Eclipse's.
"""

import hashlib
import os
import subprocess
from pathlib import Path

from squall.cluster.host.cache import cache_home, filled_once
from squall.cluster.host.java.jvm import QUICK_START, JavaError, Jvm
from squall.cluster.host.java.maven import copy_jars
from squall.cluster.host.java.storm_jars import Storm, library_folder

_SHOWN_CHARACTERS = 3000  # of the compiler's output
_ECJ_LEVEL = 17  # the newest language level that we ask of it


def compiled(sources: Path, storm: Storm) -> Path:
    """The folder of classes for the Java files under `sources`. Each version is compiled once."""
    files = sorted(sources.rglob("*.java"))
    jars = sorted((storm.home / library_folder(storm.version)).glob("*.jar"))
    basis = (
        [(str(each.relative_to(sources)), each.read_bytes()) for each in files],
        [(each.name, each.stat().st_size) for each in jars],
        storm.jvm.major,
    )

    def compile_into(folder: Path) -> None:
        options = "-proc:none", "-nowarn", "-g", "-encoding", "UTF-8", "-d", str(folder)
        class_path = os.pathsep.join(map(str, jars))  # ecj takes no wildcards
        # Without a source path, javac would also compile the sources that some jars hold.
        paths = "-cp", class_path, "-sourcepath", str(sources)
        command = [*_compiler(storm), *options, *paths, *map(str, files)]
        said = subprocess.run(command, capture_output=True, errors="replace")
        if said.returncode:
            raise JavaError(
                f"{sources} does not compile with Java {storm.jvm.major} against Storm "
                f"{storm.version}:\n{(said.stdout + said.stderr)[:_SHOWN_CHARACTERS].strip()}"
            )

    digest = hashlib.sha256(repr(basis).encode()).hexdigest()[:24]
    return filled_once(cache_home() / "java" / f"classes-{digest}", compile_into)


def fetch_compiler(jvm: Jvm) -> None:
    """Put Eclipse's compiler in the cache, unless the JVM has its own."""
    if not _javac(jvm).exists():
        artifact = f"org.eclipse.jdt:ecj:{_ecj_version(jvm)}"
        filled_once(_ecj_folder(jvm), lambda folder: copy_jars(artifact, folder))


def _compiler(storm: Storm) -> list[str]:
    jvm = storm.jvm
    if _javac(jvm).exists():
        return [str(_javac(jvm)), *(f"-J{each}" for each in QUICK_START)]
    if not _ecj_folder(jvm).is_dir():
        raise JavaError(
            f"The Java at {jvm.home} has no compiler. Run `squall java fetch {storm.version}`, "
            "which brings one, or install a JDK."
        )
    main = "org.eclipse.jdt.internal.compiler.batch.Main"
    level = f"-{min(jvm.major, _ECJ_LEVEL)}"
    return [jvm.command, *QUICK_START, "-cp", f"{_ecj_folder(jvm)}/*", main, level]


def _javac(jvm: Jvm) -> Path:
    """The JDK of Java 8 gives its inner `jre` folder as its home."""
    return (jvm.home.parent if jvm.home.name == "jre" else jvm.home) / "bin" / "javac"


def _ecj_version(jvm: Jvm) -> str:
    return "3.36.0" if jvm.major >= 17 else "3.26.0"  # the last that runs on Java 8


def _ecj_folder(jvm: Jvm) -> Path:
    return cache_home() / "java" / f"ecj-{_ecj_version(jvm)}"
