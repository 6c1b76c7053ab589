"""The Thrift calls for blobs and for downloads."""

import asyncio
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from squall.cluster.host.archive import unpack_blob
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.store.records import Blob
from squall.nimbus.election import Candidate
from squall.nimbus.files.downloads import Downloads
from squall.nimbus.files.uploads import Uploads
from squall.stream.errors import SquallError
from squall.thrift.idl import storm

_KEY = re.compile(r"(?!\.\.?$)[\w \t.-]{1,200}")  # Storm's rule, plus a limit on the length
_KEYS_A_PAGE = 1000


class KeyNotFoundError(SquallError):
    pass


class KeyExistsError(SquallError):
    pass


class KeyInUseError(SquallError):
    pass


EXCEPTIONS: dict[type[Exception], Any] = {
    KeyNotFoundError: storm.KeyNotFoundException,
    KeyExistsError: storm.KeyAlreadyExistsException,
    KeyInUseError: storm.IllegalStateException,
}


class BlobCalls:
    """Storm's blob store API. What its IDL calls a `session` is a `transfer_id` here."""

    def __init__(self, nimbus: Candidate, uploads: Uploads) -> None:
        self._nimbus = nimbus
        self._uploads = uploads
        self._downloads = Downloads(nimbus.context.settings.upload_timeout)

    def _blob(self, key: str) -> Blob:
        if blob := self._nimbus.master.blobs.get(key):
            return blob
        raise KeyNotFoundError(f"There is no blob {key}")

    def _check_free(self, key: str) -> None:
        if key in self._nimbus.master.blobs:
            raise KeyExistsError(f"The blob {key} already exists")

    def beginCreateBlob(self, key: str, meta: Any) -> str:
        if not _KEY.fullmatch(key or ""):
            raise SquallError(f"'{key}' is not a blob key: use up to 200 letters, digits and . - _")
        self._check_free(key)
        return self._uploads.begin(time.monotonic(), _with_meta(Blob(key, "", 0, 0), meta))

    def beginUpdateBlob(self, key: str) -> str:
        return self._uploads.begin(time.monotonic(), self._blob(key))

    def uploadBlobChunk(self, transfer_id: str, chunk: bytes) -> None:
        self._uploads.append(transfer_id, chunk, time.monotonic())

    async def finishBlobUpload(self, transfer_id: str) -> None:
        master = self._nimbus.master
        draft = self._uploads.blob(transfer_id)
        self._uploads.finish(transfer_id, time.monotonic())
        upload = self._uploads.finished(transfer_id)
        settings = parse(TopologySettings, master.context.conf)
        try:
            await self._check_unpacks(draft.key, upload)
            async with master.replicating(upload, settings) as digest, master.writing():
                if not draft.version:
                    self._check_free(draft.key)
                blob = self._blob(draft.key) if draft.version else draft
                version = max(blob.version + 1, int(time.time() * 1000))
                size = upload.stat().st_size
                await master.save_blob(replace(blob, digest=digest, size=size, version=version))
        finally:
            self._uploads.discard(transfer_id)

    async def _check_unpacks(self, key: str, upload: Path) -> None:
        """Refuse content that a topology must unpack but cannot: its workers would not start."""
        master = self._nimbus.master
        for deployment in list(master.deployments.values()):
            uses = [(each.settings.blobs or {}).get(key) for each in deployment.programs]
            if any(use and use.uncompress for use in uses):
                limit = master.context.settings.max_code_bytes
                with tempfile.TemporaryDirectory(dir=upload.parent) as folder:
                    try:
                        await asyncio.to_thread(unpack_blob, upload, Path(folder, "blob"), limit)
                    except (SquallError, OSError) as error:
                        raise SquallError(f"{deployment.name} unpacks {key}, but {error}") from None
                return

    def cancelBlobUpload(self, transfer_id: str) -> None:
        self._uploads.blob(transfer_id)
        self._uploads.discard(transfer_id)

    def createStateInZookeeper(self, key: str) -> None:
        """Do nothing. Java clients call this after `finishBlobUpload`, which saves the blob."""

    def isRemoteBlobExists(self, key: str) -> bool:
        return key in self._nimbus.master.blobs

    def getBlobMeta(self, key: str) -> Any:
        blob = self._blob(key)
        acl = [storm.AccessControl(*entry) for entry in blob.acl]
        return storm.ReadableBlobMeta(storm.SettableBlobMeta(acl, blob.replication), blob.version)

    async def setBlobMeta(self, key: str, meta: Any) -> None:
        async with self._nimbus.master.writing():
            await self._nimbus.master.save_blob(_with_meta(self._blob(key), meta))

    async def deleteBlob(self, key: str) -> None:
        master = self._nimbus.master
        async with master.writing():
            self._blob(key)
            for deployment in master.deployments.values():
                if any(key in (program.settings.blobs or {}) for program in deployment.programs):
                    raise KeyInUseError(f"The blob {key} is in use by {deployment.name}")
            await master.remove_blob(key)

    def listBlobs(self, cursor: str | None) -> Any:
        """The cursor is the last key of the previous page, so Nimbus keeps no state for it."""
        keys = sorted(key for key in self._nimbus.master.blobs if key > (cursor or ""))
        page = keys[:_KEYS_A_PAGE]
        return storm.ListBlobsResult(page, page[-1] if page else cursor or "")

    def getBlobReplication(self, key: str) -> int:
        return self._nimbus.master.replicas.count(self._blob(key).digest)

    async def updateBlobReplication(self, key: str, replication: int) -> int:
        """Only record the number, because every Nimbus holds every blob anyway."""
        async with self._nimbus.master.writing():
            await self._nimbus.master.save_blob(replace(self._blob(key), replication=replication))
        return self.getBlobReplication(key)

    def beginBlobDownload(self, key: str) -> Any:
        blob = self._blob(key)
        transfer_id = self._downloads.begin(
            self._nimbus.context.blob_files.path(blob.digest), time.monotonic()
        )
        return storm.BeginDownloadResult(blob.version, transfer_id, blob.size)

    def beginFileDownload(self, location: str) -> str:
        return self._downloads.begin(self._uploads.finished(location), time.monotonic())

    def downloadChunk(self, transfer_id: str) -> bytes:
        return self._downloads.read(transfer_id, time.monotonic())

    downloadBlobChunk = downloadChunk


def _with_meta(blob: Blob, meta: Any) -> Blob:
    if meta is None:
        return blob
    acl = tuple((entry.type, entry.name, entry.access) for entry in meta.acl)
    return replace(blob, acl=acl, replication=meta.replication_factor or blob.replication)
