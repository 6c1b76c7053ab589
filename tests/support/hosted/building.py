"""Jars of the Java sources in tests/java."""

import subprocess
import tempfile
import zipfile
from pathlib import Path

import jars
from squall.cluster.host.java.jvm import QUICK_START
from tools import require
from topologies import jar

SOURCES = jars.ROOT / "tests/java"


def classes(sources, class_path, java):
    """The class files by name. The sources are relative to tests/java, and may use `Probe`."""
    require("javac")
    with tempfile.TemporaryDirectory() as folder:
        command = ["javac", *(f"-J{each}" for each in QUICK_START), "-proc:none", "-nowarn"]
        command += ["--release", str(java)]
        command += ["-cp", ":".join(map(str, class_path)), "-sourcepath", "hosted", "-d", folder]
        subprocess.run([*command, *sources], cwd=SOURCES, check=True)
        return {each.name: each.read_bytes() for each in Path(folder).iterdir()}


def build(path, sources, class_path, parts=(), java=17):
    """Write a jar of the classes, and of the scripts of the pystorm `parts`."""
    path.write_bytes(jar(dict(parts)))
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in classes(sources, class_path, java).items():
            archive.writestr(name, content)
    return path
