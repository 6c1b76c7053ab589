"""Redis and HBase, for Storm's connectors."""

import subprocess
from contextlib import contextmanager

from hosted.building import build
from servers import serving
from squall.cluster.host.java.jvm import QUICK_START
from tools import require


@contextmanager
def redis(folder, port):
    """Yields a function that runs a command, and returns the lines of its reply."""
    require("redis-server", "redis-cli")

    def ask(*words):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(port), *words]
        return subprocess.check_output(command, text=True, timeout=60).splitlines()

    with serving(["redis-server", "--bind", "127.0.0.1", "--port", str(port)], folder, port):
        yield ask


@contextmanager
def hbase(folder, libraries, zookeeper_port):
    """Yields a function that returns the counters of the table `words`.

    It listens on every interface, so start it in a network namespace.
    """
    code = build(folder / "server.jar", ["hbase/HBaseServer.java"], libraries)
    opened = "java.nio", "sun.nio.ch", "java.lang", "jdk.internal.misc"
    command = ["java", *QUICK_START, "-Xmx1g", "-cp", ":".join(map(str, [code, *libraries]))]
    command += [f"--add-opens=java.base/{each}=ALL-UNNAMED" for each in opened]
    command += ["HBaseServer", folder, str(zookeeper_port)]
    log, pipe = folder / "log", subprocess.PIPE

    def counters():
        print(file=process.stdin, flush=True)
        line = next((each for each in process.stdout if each.startswith("=")), None)
        assert line, log.read_text()
        return {word: int(n) for word, n in (each.split(":") for each in line.split()[1:])}

    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process,
    ):
        try:
            assert counters() == {}
            yield counters
        finally:
            process.kill()
