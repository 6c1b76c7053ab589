"""Uploads of code and blobs, until they are used or expire."""

import asyncio
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from squall.cluster.host.files import private_dir
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import Blob
from squall.nimbus.files.blob_files import storing
from squall.stream.errors import InvalidTopologyError, SquallError

_EXPIRY_CHECK_SECS = 1.0
_MOST_UPLOADS = 1000


@dataclass
class _Upload:
    expires_at: float
    blob: Blob | None  # the blob that it will create or update; None for code
    size: int = 0
    finished: bool = False


class Uploads:
    """Temporary files that clients upload in chunks.

    Clients name an upload by its location, which is a path as on Storm. Only locations that `begin`
    issued are accepted, so a client cannot name any other file.
    """

    def __init__(self, folder: Path, settings: ClusterSettings) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = private_dir(folder)
        self._settings = settings
        self._uploads: dict[str, _Upload] = {}

    def begin(self, now: float, blob: Blob | None = None) -> str:
        if len(self._uploads) >= _MOST_UPLOADS:  # make room by dropping the oldest finished upload
            finished = (key for key, each in self._uploads.items() if each.finished)
            if (oldest := next(finished, None)) is None:
                raise SquallError(
                    f"{_MOST_UPLOADS:,} uploads are unfinished, which is the limit. They expire "
                    "after nimbus.file.copy.expiration.secs."
                )
            self.discard(oldest)
        path = self._folder / f"stormjar-{uuid.uuid4()}.jar"
        with storing():
            path.touch(mode=0o600)
        self._uploads[str(path)] = _Upload(now + self._settings.upload_timeout, blob)
        return str(path)

    def append(self, location: str, chunk: bytes, now: float) -> None:
        upload = self._unfinished(location)
        upload.size += len(chunk)
        if upload.size > self._settings.max_code_bytes:
            self.discard(location)
            raise SquallError(
                f"The upload exceeds nimbus.max.code.bytes, {self._settings.max_code_bytes:,}"
            )
        try:
            with storing(), Path(location).open("ab") as file:
                file.write(chunk)
        except SquallError:
            # The file may end in half a chunk, and it takes up space on a full disk.
            self.discard(location)
            raise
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

    def blob(self, location: str) -> Blob:
        if blob := self._unfinished(location).blob:
            return blob
        raise SquallError(f"{location} is not the upload of a blob")

    async def remove_expired(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_CHECK_SECS)
            now = time.monotonic()
            for location in [key for key, each in self._uploads.items() if each.expires_at < now]:
                self.discard(location)

    def _unfinished(self, location: str) -> _Upload:
        upload = self._uploads.get(location)
        if upload is None or upload.finished:
            raise SquallError(f"{location} is not an upload in progress, or it has expired")
        return upload

    def discard(self, location: str) -> None:
        if self._uploads.pop(location, None):
            Path(location).unlink(missing_ok=True)
