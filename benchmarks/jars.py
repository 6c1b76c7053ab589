"""The word count's components in each language, and the archive that holds them."""

import io
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import Literal

import peers

# `squall` is the pystorm code with its import changed; `batch` has bolts that take whole batches.
Language = Literal["pystorm", "squall", "batch", "java"]

RESOURCES = Path(__file__).with_name("resources")
JAVA_SOURCE = Path(__file__).with_name("storm") / "WordCount.java"


@cache
def jar(language: Language) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in (_classes() if language == "java" else _scripts(language)).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _scripts(language: Language) -> dict[str, bytes]:
    library = b"pystorm" if language == "pystorm" else b"squall"
    return {
        f"resources/{each.name}": each.read_bytes().replace(b"from pystorm", b"from " + library)
        for each in sorted(RESOURCES.glob("*.py"))
    }


def _classes() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["-proc:none", "-cp", peers.storm_lib() / "*", "-d", folder]
        subprocess.run([peers.require("javac"), *options, JAVA_SOURCE], check=True)
        return {each.name: each.read_bytes() for each in Path(folder).iterdir()}
