"""Topologies' code on this host: fetched once, unpacked, and removed when no worker needs it."""

import asyncio
import hashlib
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from squall.cluster import archive
from squall.cluster.files import file_name, private_dir
from squall.cluster.state import Deployment
from squall.stream.errors import SquallError
from squall.supervisor.uplink import Uplink


class CodeCache:
    def __init__(self, folder: Path, uplink: Uplink) -> None:
        self._folder = private_dir(folder / "stormdist")
        shutil.rmtree(folder / "tmp", ignore_errors=True)
        self._scratch = private_dir(folder / "tmp")
        self._uplink = uplink
        self._locks: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _home(self, deployment: Deployment) -> Path:
        return self._folder / file_name(f"{deployment.id}-{deployment.code[:8]}")

    def resources(self, deployment: Deployment) -> Path:
        return self._home(deployment) / archive.RESOURCES

    async def provide(self, deployment: Deployment) -> None:
        home = self._home(deployment)
        async with self._locks[home]:
            if home.exists():
                return
            with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
                download, unpacked = Path(name, "code.zip"), private_dir(Path(name, "code"))
                with download.open("wb") as file:
                    await self._uplink.fetch(deployment.code, file)
                await asyncio.to_thread(_unpack, download, deployment.code, unpacked)
                unpacked.rename(home)  # so a folder that exists is whole

    def keep_only(self, deployments: Iterable[Deployment]) -> None:
        needed = set(map(self._home, deployments))
        for home in {*self._folder.iterdir(), *self._locks} - needed:
            self._locks.pop(home, None)
            shutil.rmtree(home, ignore_errors=True)


def _unpack(download: Path, code: str, folder: Path) -> None:
    with download.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != code:
            raise SquallError("the download does not match its checksum")
    archive.unpack(download, folder)
