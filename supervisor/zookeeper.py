"""A ZooKeeper for Trident, on a cluster that has none of its own.

Trident keeps its batch ids and offsets there. Such a cluster has one host, so its supervisor runs
the server that is in Storm's jars, on loopback, for as long as any topology needs it. The data
stays in the supervisor's folder, and outlasts topologies as it would on Storm.
"""

import asyncio
import logging
import os
import socket
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from squall.cluster.host.background import wait_for_event
from squall.cluster.host.files import private_dir
from squall.cluster.host.java.jvm import ONLY_ERRORS, QUICK_START
from squall.cluster.host.java.launch import JavaRuntime
from squall.cluster.host.processes import describe_exit, start_tethered
from squall.cluster.settings.conf import layered
from squall.cluster.settings.keys import LOOPBACK, Conf
from squall.cluster.store.records import Deployment
from squall.stream.errors import SquallError
from squall.supervisor.code import java_runtime

log = logging.getLogger(__name__)

_SERVERS = "transactional.zookeeper.servers"
_CHECK_SECS = 1.0


def needs_zookeeper(deployment: Deployment, cluster_conf: str) -> bool:
    if not deployment.program.topology.is_trident:
        return False
    conf = layered(cluster_conf, deployment.program.json_conf)
    return not (layered(cluster_conf).get("storm.zookeeper.servers") or conf.get(_SERVERS))


class TridentZooKeeper:
    def __init__(self, folder: Path, log_file: Path) -> None:
        self._folder, self._log_file = folder, log_file
        self._users: list[Deployment] = []
        self._changed = asyncio.Event()

    @cached_property
    def _port(self) -> int:
        """The same as before if it is free, because adopted workers are still connecting to it."""
        path = private_dir(self._folder) / "port"
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((LOOPBACK, int(path.read_text())))
            except (OSError, ValueError):
                probe.bind((LOOPBACK, 0))
            port: int = probe.getsockname()[1]
        with suppress(OSError):  # a full disk must not stop the supervisor
            path.write_text(str(port))
        return port

    @property
    def conf(self) -> Conf:
        return {_SERVERS: [LOOPBACK], "transactional.zookeeper.port": self._port}

    def serve(self, users: list[Deployment]) -> None:
        self._users = users
        self._changed.set()

    async def run(self) -> None:
        while True:
            await wait_for_event(self._changed, _CHECK_SECS if self._users else 3600)
            if self._users and (java := self._users[0].program.java):
                try:
                    runtime = await asyncio.to_thread(java_runtime, java.storm_version)
                    await self._run_server(runtime)
                except (OSError, SquallError) as error:
                    log.warning("Cannot start Trident's ZooKeeper: %s", error)

    async def _run_server(self, runtime: JavaRuntime) -> None:
        options = *QUICK_START, ONLY_ERRORS, "-Xms8m", "-Xmx256m", "-Dzookeeper.preAllocSize=1024"
        class_path = os.pathsep.join(runtime.class_path)
        command = [runtime.command, *options, "-cp", class_path, "squall.host.ZooKeeper"]
        with self._log_file.open("ab") as output:
            process, lifeline = start_tethered(
                [*command, str(self._folder), str(self._port)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        log.info("Started Trident's ZooKeeper on port %d as pid %d", self._port, process.pid)
        try:
            while self._users and process.poll() is None:
                await wait_for_event(self._changed, _CHECK_SECS)
            if self._users:
                log.warning("Trident's ZooKeeper %s", describe_exit(process.wait()))
        finally:
            process.kill()  # it has written each change to disk before answering
            process.wait()
            os.close(lifeline)
