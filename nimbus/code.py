"""Uploads, and the archives of running topologies, on Nimbus's disk."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from squall.cluster.files import private_dir, sync_to_disk
from squall.cluster.settings import ClusterSettings
from squall.stream.errors import InvalidTopologyError, SquallError

_CHUNK_BYTES = 1 << 20


@dataclass
class _Upload:
    expires_at: float
    size: int = 0
    finished: bool = False


class Inbox:
    """A location is a token that looks like Storm's path. Only those that we issued are valid."""

    def __init__(self, folder: Path, settings: ClusterSettings) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = private_dir(folder)
        self._settings = settings
        self._uploads: dict[str, _Upload] = {}

    def begin(self, now: float) -> str:
        path = self._folder / f"stormjar-{uuid.uuid4()}.jar"
        path.touch(mode=0o600)
        self._uploads[str(path)] = _Upload(now + self._settings.upload_timeout)
        return str(path)

    def append(self, location: str, chunk: bytes, now: float) -> None:
        upload = self._unfinished(location)
        upload.size += len(chunk)
        if upload.size > self._settings.max_code_bytes:
            self._discard(location)
            raise SquallError(
                f"The upload exceeds nimbus.max.code.bytes, {self._settings.max_code_bytes:,}"
            )
        with Path(location).open("ab") as file:
            file.write(chunk)
        upload.expires_at = now + self._settings.upload_timeout

    def finish(self, location: str, now: float) -> None:
        upload = self._unfinished(location)
        upload.finished = True
        upload.expires_at = now + self._settings.inbox_timeout

    def finished(self, location: str) -> Path:
        upload = self._uploads.get(location)
        if upload is None or not upload.finished:
            raise InvalidTopologyError(f"{location} is not a finished upload, or it has expired")
        return Path(location)

    def expire(self, now: float) -> None:
        for location in [key for key, each in self._uploads.items() if each.expires_at < now]:
            self._discard(location)

    def _unfinished(self, location: str) -> _Upload:
        upload = self._uploads.get(location)
        if upload is None or upload.finished:
            raise SquallError(f"{location} is not an upload in progress, or it has expired")
        return upload

    def _discard(self, location: str) -> None:
        del self._uploads[location]
        Path(location).unlink(missing_ok=True)


class CodeStore:
    """Archives, named by their SHA-256."""

    def __init__(self, folder: Path) -> None:
        self._folder = private_dir(folder)

    def add(self, upload: Path) -> str:
        """Durable when it returns."""
        with upload.open("rb") as file:
            code = hashlib.file_digest(file, "sha256").hexdigest()
        sync_to_disk(upload)
        with suppress(FileExistsError):
            os.link(upload, self._folder / code)
        sync_to_disk(self._folder)
        return code

    def read(self, code: str, offset: int) -> bytes:
        with (self._folder / bytes.fromhex(code).hex()).open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)

    def keep_only(self, codes: Collection[str]) -> None:
        for path in self._folder.iterdir():
            if path.name not in codes:
                path.unlink()
