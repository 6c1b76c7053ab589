"""Hosts as network namespaces on a bridge, which is in a namespace of its own too."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

_OWN = "/proc/thread-self/ns/net"


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Namespace:
    """It has no name, and ends with the processes in it."""

    def __init__(self, stack):
        command = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = stack.enter_context(holder).pid
        assert holder.stdout.readline()
        self.ip("link set lo up")

    @contextmanager
    def entered(self):
        """Sockets and processes that are made in the block belong to this namespace."""
        with Path(_OWN).open() as home, Path(f"/proc/{self.pid}/ns/net").open() as own:
            _join(own)
            try:
                yield
            finally:
                _join(home)

    def ip(self, *commands):
        with self.entered():
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    @contextmanager
    def losing_packets_to(self, addresses):
        """Without a word to the sender, and only in that direction."""
        nobody = "lladdr 02:00:00:00:00:00 nud permanent"
        self.ip(*(f"neighbour replace {each} dev eth0 {nobody}" for each in addresses))
        try:
            yield
        finally:
            self.ip(*(f"neighbour delete {each} dev eth0" for each in addresses))


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self._switch = Namespace(self)
        self._switch.ip("link add bridge0 type bridge", "link set bridge0 up")

    def add_host(self, address):
        host, port = Namespace(self), self._port(address)
        self._switch.ip(
            f"link add {port} type veth peer name eth0 netns {host.pid}",
            f"link set {port} master bridge0 up",
        )
        host.ip(f"address add {address}/24 dev eth0", "link set eth0 up")
        return host

    def unplug(self, address):
        self._switch.ip(f"link set {self._port(address)} nomaster")

    def plug(self, address):
        self._switch.ip(f"link set {self._port(address)} master bridge0")

    def _port(self, address):
        return f"to{address.rpartition('.')[2]}"
