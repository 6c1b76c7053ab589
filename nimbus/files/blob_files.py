"""Code and blobs on this Nimbus's disk, each named by its SHA-256."""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from ssl import SSLContext

from squall.cluster.host.files import private_dir, sync_to_disk
from squall.cluster.protocol.transfer import download
from squall.cluster.store.records import NimbusAddress
from squall.stream.errors import SquallError

_UNCLAIMED_SECS = 7 * 86_400


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def storing() -> Iterator[None]:
    """Turn a disk error, such as a full disk, into an error message for the client."""
    try:
        yield
    except OSError as error:
        raise SquallError(f"Nimbus cannot store the upload: {error.strerror}") from None


class BlobFiles:
    """This Nimbus's copy of every code archive and blob. A file never changes once added."""

    def __init__(self, folder: Path, tls: SSLContext | None = None) -> None:
        self.tls = tls  # for connections to other Nimbuses
        self._folder = private_dir(folder / "vault")  # existing clusters have this name on disk
        shutil.rmtree(folder / "tmp", ignore_errors=True)
        # One empty marker for each file that no record names, dated when that was first seen.
        self._unclaimed = private_dir(folder / "unclaimed")
        self._known: set[str] = set()
        self._scratch = private_dir(folder / "tmp")

    def digests(self) -> frozenset[str]:
        return frozenset(path.name for path in self._folder.iterdir())

    def path(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise SquallError(f"{digest} is not a digest")
        return self._folder / digest

    def add(self, source: Path, digest: str) -> None:
        """Add `source` under its digest. The file is durable when this returns."""
        sync_to_disk(source)
        with suppress(FileExistsError):
            os.link(source, self.path(digest))
        sync_to_disk(self._folder)

    @contextmanager
    def draft(self, content: bytes) -> Iterator[Path]:
        """A file with that content, which can be added during the block."""
        with ExitStack() as stack:
            with storing():
                file = stack.enter_context(tempfile.NamedTemporaryFile(dir=self._scratch))
                file.write(content)
                file.flush()
            yield Path(file.name)

    async def copy_from(self, source: NimbusAddress, digest: str) -> None:
        with tempfile.NamedTemporaryFile(dir=self._scratch) as file:
            await download(source, digest, Path(file.name), self.tls)
            await asyncio.to_thread(self.add, Path(file.name), digest)

    def keep_only(self, digests: Collection[str], now: float) -> None:
        """Delete the files that are not in `digests`.

        A file that no record has named since this Nimbus started is kept for a week first. The
        store may be the wrong one, for example after a typo in storm.zookeeper.root.
        """
        self._known.update(digests)
        for digest in self.digests():
            mark = self._unclaimed / digest
            if digest not in self._known and not mark.exists():
                with suppress(OSError):  # on a full disk, try again next time
                    mark.touch()
            elif digest in self._known or now - mark.stat().st_mtime > _UNCLAIMED_SECS:
                mark.unlink(missing_ok=True)
                if digest not in digests:
                    (self._folder / digest).unlink()
        self._known.intersection_update(digests)
