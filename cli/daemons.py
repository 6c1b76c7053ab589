"""Runs one daemon, or all of them, in this process, until it is told to stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from typing import TypeVar

from squall.cluster.host import health
from squall.cluster.host.files import OLD_LOGS, ROTATE_BYTES, private_opener, writable_dir
from squall.cluster.host.processes import LOG_FORMAT, allow_many_files
from squall.cluster.net.access import Access, access_for
from squall.cluster.settings.keys import ClusterSettings, Conf, is_loopback, parse, state_home
from squall.drpc.daemon import Ports, open_drpc
from squall.nimbus.daemon import open_nimbus
from squall.nimbus.election import Candidate
from squall.supervisor.daemon import Supervisor, open_supervisor
from squall.ui.daemon import open_ui

log = logging.getLogger(__name__)

T = TypeVar("T")


class _PrivateLog(RotatingFileHandler):
    """A rotating log whose files only their owner can read."""

    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", errors="backslashreplace", opener=private_opener)


def stop_requests() -> asyncio.Event:
    """Return an event that is set on Ctrl-C, on SIGTERM, and when the terminal closes."""
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        # nohup ignores SIGHUP, and it must stay ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


@asynccontextmanager
async def open_cluster(conf: Conf) -> AsyncIterator[tuple[Candidate, Ports]]:
    """Run Nimbus, a DRPC server and a supervisor in this process."""
    async with (
        open_nimbus(conf) as nimbus,
        open_drpc(conf, embedded=True) as drpc_ports,
        open_supervisor(conf, tethered=True) as supervisor,
    ):
        await supervisor.uplink.leader()
        yield nimbus, drpc_ports


@asynccontextmanager
async def _open_dev(conf: Conf) -> AsyncIterator[tuple[Ports, str]]:
    async with open_cluster(conf) as (_, drpc_ports), open_ui(conf, embedded=True) as address:
        yield drpc_ports, address


async def _drain(work: Awaitable[None], seconds: float, stop: asyncio.Event) -> None:
    """Wait for the drain, unless it takes too long or a second signal comes."""
    log.info("Draining for up to %g s. A second signal stops at once.", seconds)
    stop.clear()
    draining, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop.wait())
    await asyncio.wait([draining, stopping], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    if not draining.done():
        log.warning("The drain has not ended. Open tuples will be replayed.")
    draining.cancel()
    stopping.cancel()


def _serve(
    name: str,
    conf: Conf,
    open_daemon: Callable[[Conf], AbstractAsyncContextManager[T]],
    addresses: Callable[[T], tuple[Ports | None, str | None]] = lambda _: (None, None),
    has_leader: Callable[[T], bool] = lambda _: True,
    drain: Callable[[T], Awaitable[None]] | None = None,
) -> None:
    settings = parse(ClusterSettings, conf)
    access = access_for(settings)
    opened: list[T] = []  # the daemon, once it has started
    is_stopping = False

    def status() -> str:
        if is_stopping or not opened:
            return "stopping" if is_stopping else "starting"
        return health.READY if has_leader(opened[0]) else "waiting for a leading Nimbus"

    async def run() -> None:
        async with open_daemon(conf) as daemon:
            opened.append(daemon)
            print(_banner(name, settings, access, *addresses(daemon)), flush=True)
            await asyncio.Future()

    async def serve() -> None:
        nonlocal is_stopping
        stop = stop_requests()
        async with health.answering(settings.log_path, name, status):
            daemon = asyncio.create_task(run())
            daemon.add_done_callback(lambda _: stop.set())
            await stop.wait()
            is_stopping = True
            if drain and opened and settings.stop_drain_secs and not daemon.done():
                await _drain(drain(opened[0]), settings.stop_drain_secs, stop)
            daemon.cancel()  # this also interrupts a wait for ZooKeeper
            with suppress(asyncio.CancelledError):
                await daemon

    setting = "storm.log.dir" if settings.log_dir else "storm.local.dir"
    path = writable_dir(settings.log_path, setting) / f"{name}.log"
    handlers = logging.StreamHandler(), _PrivateLog(path, "a", ROTATE_BYTES, OLD_LOGS)
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT, handlers=handlers)
    logging.raiseExceptions = False  # or a full disk would print a traceback for each line
    allow_many_files()
    asyncio.run(serve())


def _banner(
    name: str, settings: ClusterSettings, access: Access, drpc: Ports | None, ui: str | None
) -> str:
    host, slots = access.host, ", ".join(map(str, settings.slots))
    lines = {
        "UI": ui,
        "Nimbus": name in ("nimbus", "dev") and f"{host}:{settings.nimbus_port} (Thrift)",
        "Supervisor": name in ("supervisor", "dev") and f"{host}, slots {slots}",
        "DRPC": drpc and f"{host}:{drpc.thrift} (Thrift), {host}:{drpc.invocations} (invocations)",
        "DRPC HTTP": drpc
        and drpc.http
        and f"{access.scheme}://{host}:{drpc.http}/drpc/FUNCTION/ARGUMENTS",
        "Open to": not is_loopback(host) and ", ".join(map(str, access.networks)),
        "TLS": access.tls,
        "ZooKeeper": ", ".join(f"{host}:{port}" for host, port in settings.zookeepers),
        "State": settings.local_path,
        "Logs": settings.log_path,
    }
    shown = [f"{label + ':':<12}{text}" for label, text in lines.items() if text]
    return "\n".join([*shown, "Ready. Ctrl-C stops it."])


def nimbus(conf: Conf) -> None:
    _serve("nimbus", conf, open_nimbus, has_leader=lambda candidate: candidate.knows_leader)


def supervisor(conf: Conf) -> None:
    def has_leader(daemon: Supervisor) -> bool:
        return daemon.uplink.is_connected

    _serve("supervisor", conf, open_supervisor, has_leader=has_leader, drain=Supervisor.leave)


def drpc(conf: Conf) -> None:
    _serve("drpc", conf, open_drpc, lambda ports: (ports, None))


def ui(conf: Conf) -> None:
    _serve("ui", conf, open_ui, lambda address: (None, address))


def dev(conf: Conf) -> None:
    settings = parse(ClusterSettings, conf)
    # The default folder belongs to `squall nimbus`, and may hold a real cluster's topologies.
    if settings.local_dir is None:
        conf = conf | {"storm.local.dir": str(state_home() / f"dev-{settings.nimbus_port}")}
    _serve("dev", conf, _open_dev, lambda addresses: addresses)
