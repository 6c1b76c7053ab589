"""The conf of a cluster that lasts for one command, with a temporary folder and free ports."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from squall.cluster.host.environments import user_cache
from squall.cluster.settings.keys import LOOPBACK, Conf
from squall.drpc.daemon import PORT_KEYS


@contextmanager
def private_conf(slots: int) -> Iterator[Conf]:
    with ExitStack() as stack:
        yield {
            "storm.local.dir": stack.enter_context(tempfile.TemporaryDirectory(prefix="squall-")),
            "storm.local.hostname": LOOPBACK,
            "storm.zookeeper.servers": None,
            "drpc.servers": None,
            "nimbus.schedule.by.resources": False,
            **{key: _reserve_port(stack) for key in ("nimbus.thrift.port", "ui.port", *PORT_KEYS)},
            "supervisor.slots.ports": [_reserve_port(stack) for _ in range(slots)],
            "supervisor.environments.dir": str(user_cache()),
        }


def _reserve_port(stack: ExitStack) -> int:
    """Hold a free port until `stack` closes.

    The socket is bound but does not listen. The kernel then gives the port to no one who asks for a
    free one, and a daemon can still listen on it.
    """
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    port: int = holder.getsockname()[1]
    return port
