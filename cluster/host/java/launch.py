"""What a supervisor prepares beside a topology's `resources`, so that workers can start a JVM."""

from pathlib import Path

import msgspec
from msgspec import Struct

JAR, TOPOLOGY, DEPENDENCIES = "stormjar.jar", "stormcode.ser", "dependencies"
_FILE = "java.json"


class JavaRuntime(Struct, frozen=True):
    command: str
    class_path: list[str]  # Squall's host, and Storm's jars

    def save(self, folder: Path) -> None:
        draft = folder / f"{_FILE}.new"
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> "JavaRuntime":
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=cls)
