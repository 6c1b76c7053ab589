"""Runs Nimbus, a supervisor or both in this process, until it is told to stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from logging.handlers import RotatingFileHandler

from squall.cluster.access import access_for, is_loopback
from squall.cluster.files import OLD_LOGS, ROTATE_BYTES, private_dir
from squall.cluster.processes import LOG_FORMAT
from squall.cluster.settings import ClusterSettings, Conf, parse, state_home
from squall.nimbus.daemon import open_nimbus
from squall.nimbus.election import Candidate
from squall.supervisor.daemon import open_supervisor


def stop_requests() -> asyncio.Event:
    """An event that Ctrl-C, SIGTERM and a closed terminal set."""
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


@asynccontextmanager
async def open_cluster(conf: Conf) -> AsyncIterator[Candidate]:
    async with open_nimbus(conf) as nimbus, open_supervisor(conf, tethered=True) as supervisor:
        await supervisor.uplink.leader()
        yield nimbus


def _serve(
    name: str, conf: Conf, open_daemon: Callable[[Conf], AbstractAsyncContextManager[object]]
) -> None:
    settings = parse(ClusterSettings, conf)
    banner = _banner(name, settings)

    async def run() -> None:
        async with open_daemon(conf):
            print(banner, flush=True)
            await asyncio.Future()

    async def serve() -> None:
        stop, daemon = stop_requests(), asyncio.create_task(run())
        daemon.add_done_callback(lambda _: stop.set())
        await stop.wait()
        daemon.cancel()  # also if it is still waiting for ZooKeeper
        with suppress(asyncio.CancelledError):
            await daemon

    file = RotatingFileHandler(
        private_dir(settings.log_path) / f"{name}.log", maxBytes=ROTATE_BYTES, backupCount=OLD_LOGS
    )
    logging.basicConfig(
        level=logging.INFO, format=LOG_FORMAT, handlers=[logging.StreamHandler(), file]
    )
    asyncio.run(serve())


def _banner(name: str, settings: ClusterSettings) -> str:
    access = access_for(settings)
    lines = {
        "Nimbus": name != "supervisor" and f"{access.host}:{settings.nimbus_port} (Thrift)",
        "Supervisor": name != "nimbus"
        and f"{access.host}, slots {', '.join(map(str, settings.slots))}",
        "Open to": not is_loopback(access.host) and ", ".join(map(str, access.networks)),
        "ZooKeeper": ", ".join(f"{host}:{port}" for host, port in settings.zookeepers),
        "State": settings.local_path,
        "Logs": settings.log_path,
    }
    shown = [f"{label + ':':<12}{text}" for label, text in lines.items() if text]
    return "\n".join([*shown, "Ready. Ctrl-C stops it."])


def nimbus(conf: Conf) -> None:
    _serve("nimbus", conf, open_nimbus)


def supervisor(conf: Conf) -> None:
    _serve("supervisor", conf, open_supervisor)


def dev(conf: Conf) -> None:
    settings = parse(ClusterSettings, conf)
    if settings.local_dir is None:  # not the folder of `squall nimbus`, which is a real cluster
        conf = conf | {"storm.local.dir": str(state_home() / f"dev-{settings.nimbus_port}")}
    _serve("dev", conf, open_cluster)
