"""Topologies' code and blobs on this host: fetched once, and removed when no worker needs them."""

import asyncio
import os
import shutil
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from squall.cluster.host import archive, environments
from squall.cluster.host.files import environment_link, file_name, private_dir
from squall.cluster.host.java import launch
from squall.cluster.host.java.compiler import compiled
from squall.cluster.host.java.storm_jars import find_storm
from squall.cluster.protocol.transfer import download
from squall.cluster.protocol.uplink import Uplink
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import Deployment, JavaProgram, Program
from squall.runtime.java import SOURCES
from squall.stream.errors import SquallError

_RETRY_SECS = 0.5


class CodeCache:
    def __init__(self, folder: Path, uplink: Uplink, settings: ClusterSettings) -> None:
        self._folder = private_dir(folder / "stormdist")
        shutil.rmtree(folder / "tmp", ignore_errors=True)
        self._scratch = private_dir(folder / "tmp")
        self._uplink = uplink
        self._max_bytes = settings.max_code_bytes
        self._environments = settings.environments_path
        self._locks: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _topology_dir(self, deployment: Deployment, program: Program | None = None) -> Path:
        program = program or deployment.program
        java = f"-{program.java.topology[:8]}" if program.java else ""
        return self._folder / file_name(f"{deployment.id}-{program.code[:8]}{java}")

    def resources(self, deployment: Deployment) -> Path:
        return self._topology_dir(deployment) / archive.RESOURCES

    async def provide(self, deployment: Deployment) -> None:
        """Unpack the code, build its environment, and link in each blob's current version."""
        folder = self._topology_dir(deployment)
        async with self._locks[folder]:
            await self._provide_code(deployment.program, folder)
            blobs, current = private_dir(folder / "blobs"), set()
            for key, use in (deployment.program.settings.blobs or {}).items():
                digest = deployment.controls.blobs[key]
                path = blobs / (f"{digest}-unpacked" if use.uncompress else digest)
                unpack = partial(archive.unpack_blob, max_bytes=self._max_bytes)
                try:
                    await self._fetch(digest, path, unpack if use.uncompress else _keep_packed)
                except SquallError as error:
                    raise SquallError(f"blob {key}: {error}") from None
                name = folder / archive.RESOURCES / (use.localname or key)
                if name.exists() and not name.is_symlink():
                    raise SquallError(f"{name.name} is the name of a blob, and also in the code")
                self._set_link(name, path)
                current.add(path)
            for path in set(blobs.iterdir()) - current:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            if requirements := deployment.program.settings.requirements:
                await self._provide_environment(folder / archive.RESOURCES, requirements)

    async def build(self, deployment: Deployment, program: Program) -> None:
        """Do the slow part of `provide` for a program that does not run yet."""
        folder = self._topology_dir(deployment, program)
        async with self._locks[folder]:
            await self._provide_code(program, folder)
            if requirements := program.settings.requirements:
                await self._provide_environment(folder / archive.RESOURCES, requirements)

    async def _provide_code(self, program: Program, folder: Path) -> None:
        await self._fetch(program.code, folder, _unpack_jar if program.java else _unpack_code)
        if program.java:
            await self._provide_java(program.java, folder)

    async def _provide_java(self, java: JavaProgram, folder: Path) -> None:
        await self._fetch(java.topology, folder / launch.TOPOLOGY, _keep_packed)
        jars = private_dir(folder / launch.DEPENDENCIES)
        for digest in java.dependencies.values():
            await self._fetch(digest, jars / f"{digest}.jar", _keep_packed)
        (await asyncio.to_thread(java_runtime, java.storm_version)).save(folder)

    async def _provide_environment(self, resources: Path, requirements: str) -> None:
        archive.confined(requirements)
        link = environment_link(resources, requirements)
        # The choice is kept until an upgrade, because tasks may change the files that it rests on.
        if not (link.is_symlink() and environments.is_current(link.readlink(), self._environments)):
            arguments = resources, requirements, self._environments
            private_dir(link.parent)
            self._set_link(link, await asyncio.to_thread(environments.path_for, *arguments))
        await environments.provide(resources, requirements, link.readlink())

    def _set_link(self, link: Path, target: Path) -> None:
        """Replaces the link in one step, so that a reader never finds it missing."""
        draft = self._scratch / str(uuid.uuid4())
        draft.symlink_to(target)
        draft.replace(link)

    async def _fetch(self, digest: str, path: Path, make: Callable[[Path, Path], None]) -> None:
        if path.exists():
            return
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
            packed, made = Path(name, "packed"), Path(name, "made")
            await self._download(digest, packed)
            await asyncio.to_thread(make, packed, made)
            made.rename(path)  # atomic, so that nobody sees half of it

    async def _download(self, digest: str, path: Path) -> None:
        """Retries while there is no leader, because an error here would roll an update back."""
        while True:
            with suppress(ConnectionError, TimeoutError):
                await download(await self._uplink.leader(), digest, path, self._uplink.tls)
                return
            await asyncio.sleep(_RETRY_SECS)

    def keep_only(self, deployments: Iterable[Deployment]) -> None:
        needed = {
            self._topology_dir(each, program) for each in deployments for program in each.programs
        }
        for folder in {*self._folder.iterdir(), *self._locks} - needed:
            self._locks.pop(folder, None)
            shutil.rmtree(folder, ignore_errors=True)


def _unpack_code(packed: Path, folder: Path) -> None:
    archive.unpack(packed, private_dir(folder))


def _unpack_jar(packed: Path, folder: Path) -> None:
    _unpack_code(packed, folder)
    os.link(packed, folder / launch.JAR)


def java_runtime(storm_version: str | None) -> launch.JavaRuntime:
    """Find the JVM and Storm's jars, and compile the host if this is their first use. It blocks."""
    storm = find_storm(storm_version)
    host = compiled(SOURCES, storm)
    return launch.JavaRuntime(storm.jvm.command, [str(host), *storm.class_path])


def _keep_packed(packed: Path, path: Path) -> None:
    os.link(packed, path)
    path.chmod(0o700)
