"""The word count's components in each language, and the archive that holds them."""

import io
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import Literal

from harness import peers

# `squall` is the pystorm code with its import changed; `batch` has bolts that take whole batches,
# and `all-batch` a spout that emits them too. `java-spout` has pystorm's bolts.
Language = Literal[
    "pystorm", "squall", "batch", "all-batch", "storm.py", "java", "java-spout", "bytewax"
]

RESOURCES = Path(__file__).parents[1] / "resources"
JAVA_SOURCE = Path(__file__).parents[1] / "storm" / "WordCount.java"


@cache
def jar(language: Language) -> bytes:
    buffer = io.BytesIO()
    files = classes(JAVA_SOURCE) if language in ("java", "java-spout") else {}
    if language != "java":
        files = files | _scripts("pystorm" if language == "java-spout" else language)
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _scripts(language: Language) -> dict[str, bytes]:
    library = {"pystorm": b"pystorm", "storm.py": b"on_storm_py"}.get(language, b"squall")
    files = {
        each.name: each.read_bytes().replace(b"from pystorm", b"from " + library)
        for each in sorted(RESOURCES.glob("*.*"))
    }
    files |= {f"storm.{suffix}": peers.multilang(suffix) for suffix in ("py", "js", "rb")}
    return {f"resources/{name}": content for name, content in files.items()}


@cache
def classes(source: Path) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["-proc:none", "-nowarn", "-cp", peers.storm_lib() / "*", "-d", folder]
        subprocess.run([peers.require("javac"), *options, source], check=True)
        return {each.name: each.read_bytes() for each in Path(folder).iterdir()}
