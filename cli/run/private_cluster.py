"""The conf of a cluster that lasts for one command, with a temporary folder and free ports."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from squall.cluster.host.environments import user_cache
from squall.cluster.platform import reserve_port
from squall.cluster.settings.keys import LOOPBACK, Conf
from squall.drpc.daemon import PORT_KEYS


@contextmanager
def private_conf(slots: int) -> Iterator[Conf]:
    with ExitStack() as stack:
        free_port = partial(reserve_port, stack, LOOPBACK)
        yield {
            "storm.local.dir": stack.enter_context(tempfile.TemporaryDirectory(prefix="squall-")),
            "storm.local.hostname": LOOPBACK,
            "storm.zookeeper.servers": None,
            "drpc.servers": None,
            "nimbus.schedule.by.resources": False,
            **{key: free_port() for key in ("nimbus.thrift.port", "ui.port", *PORT_KEYS)},
            "supervisor.slots.ports": [free_port() for _ in range(slots)],
            "supervisor.environments.dir": str(user_cache()),
        }
