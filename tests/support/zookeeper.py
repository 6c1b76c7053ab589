"""A real ZooKeeper: the one inside Storm's jars."""

import subprocess
from contextlib import contextmanager

from kazoo.client import KazooClient

_MAIN = "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain"


class ZooKeeper:
    def __init__(self, folder, port, storm_lib, address="127.0.0.1"):
        folder.mkdir()
        self._file = folder / "zoo.cfg"
        self._file.write_text(
            f"dataDir={folder}\nclientPortAddress={address}\nclientPort={port}\n"
            "tickTime=200\nmaxSessionTimeout=60000\nadmin.enableServer=false\nforceSync=no\n"
        )
        self._hosts = f"{address}:{port}"
        self._lib = storm_lib
        self._process = None
        self.conf = {
            "storm.zookeeper.servers": [address],
            "storm.zookeeper.port": port,
            "storm.zookeeper.session.timeout": 4000,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        java = ["java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", f"{self._lib}/*"]
        with self._file.with_name("log").open("a") as log:
            self._process = subprocess.Popen([*java, _MAIN, self._file], stdout=log, stderr=log)
        with self.client():
            pass

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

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
