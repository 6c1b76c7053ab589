"""A real ZooKeeper: the one inside Storm's jars."""

import subprocess
from contextlib import contextmanager

from kazoo.client import KazooClient

_SERVER = "org.apache.storm.shade.org.apache.zookeeper.server"


class ZooKeeper:
    def __init__(self, folder, port, storm_lib, address="127.0.0.1", ensemble=()):
        """`ensemble` has the address of every node, if there are several."""
        folder.mkdir()
        self._file = folder / "zoo.cfg"
        self._file.write_text(
            f"dataDir={folder}\nclientPortAddress={address}\nclientPort={port}\n"
            "tickTime=200\nmaxSessionTimeout=60000\nadmin.enableServer=false\nforceSync=no\n"
            "initLimit=25\nsyncLimit=15\ncnxTimeout=1000\n"
            + "".join(f"server.{n}={each}:2888:3888\n" for n, each in enumerate(ensemble, 1))
        )
        if ensemble:
            (folder / "myid").write_text(str(ensemble.index(address) + 1))
        self._main = "quorum.QuorumPeerMain" if ensemble else "ZooKeeperServerMain"
        self._hosts = f"{address}:{port}"
        self._lib = storm_lib
        self.process = None
        self.conf = {
            "storm.zookeeper.servers": [address],
            "storm.zookeeper.port": port,
            "storm.zookeeper.session.timeout": 4000,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def launch(self, **options):
        java = ["java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        # After a partition, a node would otherwise wait up to a minute before it voted again.
        java += ["-Dzookeeper.fastleader.maxNotificationInterval=1000"]
        java += ["-cp", f"{self._lib}/*", f"{_SERVER}.{self._main}"]
        with self._file.with_name("log").open("a") as log:
            self.process = subprocess.Popen([*java, self._file], stdout=log, stderr=log, **options)

    def start(self):
        self.launch()
        with self.client():
            pass

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def client(self):
        client = KazooClient(
            self._hosts, timeout=1, connection_retry={"max_tries": -1, "max_delay": 0.2}
        )
        client.start(timeout=60)
        try:
            yield client
        finally:
            client.stop()
            client.close()
