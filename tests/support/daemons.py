"""Squall's daemons as real processes, reached through streamparse's Thrift client."""

import json
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, suppress

import psutil
from streamparse.util import get_nimbus_client

from squall.thrift.client import open_nimbus
from waiting import until

OWN_TRACEBACK = re.compile(r'File ".*/(squall|asyncio)/.*", line \d+, in')


class Ports(ExitStack):
    def reserve(self):
        """A port that nothing can take by chance, but on which a daemon can listen."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


def as_options(conf):
    return [word for key, value in conf.items() for word in ("-c", f"{key}={json.dumps(value)}")]


def squall(*arguments, **options):
    command = ["squall", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


class Daemon:
    """A `squall` command that runs until it is stopped."""

    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                ["squall", *map(str, arguments)], stdout=output, stderr=output, **options
            )

    @property
    def output(self):
        return self.log.read_text()

    def until_it_says(self, text):
        until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output

    def descendants(self):
        return [each.pid for each in psutil.Process(self.process.pid).children(recursive=True)]

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()


class Cluster:
    """One host's daemons."""

    def __init__(self, folder, ports, slots, conf=()):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.port = ports.reserve()
        self.conf = {
            "storm.local.dir": str(folder / "state"),
            "nimbus.thrift.port": self.port,
            "supervisor.slots.ports": [ports.reserve() for _ in range(slots)],
            **{f"drpc.{name}port": ports.reserve() for name in ("", "invocations.", "http.")},
            "ui.port": ports.reserve(),
            **dict(conf),
        }
        self.daemons = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with ExitStack() as stack:  # each step is taken, even if one before it fails
            stack.callback(self.kill_workers)  # those whose supervisor a test has killed
            for daemon in self.daemons:
                stack.callback(lambda daemon=daemon: print(daemon.output))
                stack.callback(daemon.stop)
                stack.callback(daemon.process.send_signal, signal.SIGCONT)
        assert not [each.log for each in self.daemons if OWN_TRACEBACK.search(each.output)]

    def kill_workers(self):
        for process in psutil.process_iter(["cwd"]):
            if (process.info["cwd"] or "").startswith(f"{self.folder}/"):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def start(self, command, conf=()):
        log = self.folder / f"{command}-{len(self.daemons)}.log"
        self.daemons.append(Daemon([command, *as_options(self.conf | dict(conf))], log))
        self.daemons[-1].until_it_says("Ready")
        return self.daemons[-1]

    def client(self):
        return closing(get_nimbus_client(host="127.0.0.1", port=self.port, timeout=30_000))

    def own_client(self):
        """Squall's, for the calls that are newer than streamparse's IDL."""
        return open_nimbus([("127.0.0.1", self.port)])

    def call(self, method, *arguments):
        with self.client() as nimbus:
            return getattr(nimbus, method)(*arguments)

    def squall(self, *arguments, **options):
        return squall(*arguments, "-c", f"nimbus.thrift.port={self.port}", **options)

    def summary(self, name):
        return next((t for t in self.call("getClusterInfo").topologies if t.name == name), None)
