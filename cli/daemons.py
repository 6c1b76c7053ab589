"""Runs Nimbus, a supervisor or both in this process, until it is told to stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from squall.cluster.processes import LOG_FORMAT
from squall.cluster.settings import LOOPBACK, ClusterSettings, Conf, parse, state_home
from squall.nimbus.daemon import open_nimbus
from squall.nimbus.master import Master
from squall.supervisor.daemon import open_supervisor


def stop_requests() -> asyncio.Event:
    """An event that Ctrl-C, SIGTERM and a closed terminal set."""
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


@asynccontextmanager
async def open_cluster(conf: Conf) -> AsyncIterator[Master]:
    async with open_nimbus(conf) as master, open_supervisor(conf, tethered=True) as supervisor:
        await supervisor.uplink.joined.wait()
        yield master


def _serve(daemon: AbstractAsyncContextManager[object], announce: Callable[[], None]) -> None:
    async def serve() -> None:
        stop = stop_requests()
        async with daemon:
            announce()
            await stop.wait()

    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    asyncio.run(serve())


def _announce(conf: Conf, nimbus: bool, supervisor: bool) -> None:
    settings = parse(ClusterSettings, conf)
    lines = [f"Nimbus:     {LOOPBACK}:{settings.nimbus_port} (Thrift)"] if nimbus else []
    if supervisor:
        lines.append(f"Supervisor: {LOOPBACK}, slots {', '.join(map(str, settings.slots))}")
    lines += [f"State:      {settings.local_path}", f"Logs:       {settings.log_path}"]
    print("\n".join([*lines, "Ready. Ctrl-C stops it."]), flush=True)


def nimbus(conf: Conf) -> None:
    _serve(open_nimbus(conf), lambda: _announce(conf, nimbus=True, supervisor=False))


def supervisor(conf: Conf) -> None:
    _serve(open_supervisor(conf), lambda: _announce(conf, nimbus=False, supervisor=True))


def dev(conf: Conf) -> None:
    settings = parse(ClusterSettings, conf)
    if settings.local_dir is None:  # not the folder of `squall nimbus`, which is a real cluster
        conf = conf | {"storm.local.dir": str(state_home() / f"dev-{settings.nimbus_port}")}
    _serve(open_cluster(conf), lambda: _announce(conf, nimbus=True, supervisor=True))
