"""`squall run`: one topology on a cluster of its own."""

import asyncio
import logging
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from urllib.parse import quote

from squall.cli.daemons import open_cluster, stop_requests
from squall.cli.display import Display
from squall.cli.flux import Definition
from squall.cli.submit import load, packaged, submit
from squall.cluster.processes import LOG_FORMAT, allow_many_files
from squall.cluster.settings import LOOPBACK, Conf
from squall.drpc.daemon import PORT_KEYS
from squall.nimbus import lifecycle
from squall.nimbus.master import Master
from squall.nimbus.submission import program_of, topology_conf
from squall.stream.errors import SquallError
from squall.stream.stock import DRPC_SPOUT
from squall.thrift.client import open_nimbus

_REFRESH_SECS = 0.1


def run(file: Path, conf: Conf, overrides: Conf, seconds: float | None) -> None:
    definition = load(file, overrides)
    with packaged(file, conf) as archive:
        run_packaged(definition, archive, conf, overrides, seconds)


def run_packaged(
    definition: Definition, archive: IO[bytes], conf: Conf, overrides: Conf, seconds: float | None
) -> None:
    logging.basicConfig(level=logging.WARNING, format=LOG_FORMAT)
    allow_many_files()
    own_conf = topology_conf(conf, None) | definition.conf
    workers = program_of(definition.topology, own_conf, code="").workers_usable
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="squall-"))
        private = {
            "storm.local.dir": folder,
            "storm.local.hostname": LOOPBACK,
            "storm.zookeeper.servers": None,
            "drpc.servers": None,
            **{key: _reserve_port(stack) for key in ("nimbus.thrift.port", *PORT_KEYS)},
            "supervisor.slots.ports": [_reserve_port(stack) for _ in range(workers)],
        }
        asyncio.run(_run(conf | private | overrides, definition, archive, seconds))


def _reserve_port(stack: ExitStack) -> int:
    """While a socket that does not listen is bound to it, only a listener can take it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    port: int = holder.getsockname()[1]
    return port


async def _run(
    conf: Conf, definition: Definition, archive: IO[bytes], seconds: float | None
) -> None:
    stop = stop_requests()
    with ExitStack() as stack:
        async with open_cluster(conf) as (nimbus, drpc):
            master = nimbus.master
            await asyncio.to_thread(_submit, master, definition, archive)
            deployment = master.by_name(definition.name)
            if not deployment.slots:
                raise SquallError("There is no slot to run in: see supervisor.slots.ports")
            display = Display(
                deployment, master.stats[deployment.id], master.seat.settings.log_path
            )
            stack.enter_context(display)
            display.say(
                f"Running {deployment.name} on {len(deployment.assignment.workers)} worker(s). "
                f"Nimbus is on {LOOPBACK}:{master.seat.settings.nimbus_port}. Ctrl-C stops it."
            )
            for spout in definition.topology.components:
                if spout.stock == DRPC_SPOUT:
                    path = f"/drpc/{quote(spout.argv[0], safe='')}/ARGUMENTS"
                    curl = f", or: curl http://{LOOPBACK}:{drpc.http}{path}" if drpc.http else ""
                    display.say(f"DRPC on port {drpc.thrift}{curl}")

            async def show_until(done: Callable[[], bool]) -> bool:
                """False if it ends early, because the user or a kill has ended the topology."""
                while not (stop.is_set() or done()) and master.find(deployment.name):
                    display.refresh()
                    await asyncio.sleep(_REFRESH_SECS)
                return done()

            # The time does not count while a slow machine is still starting the components.
            await show_until(lambda: display.all_started_or_failing)
            end = time.monotonic() + (float("inf") if seconds is None else seconds)
            await show_until(lambda: time.monotonic() >= end)
            if master.find(deployment.name):
                stop.clear()
                display.say("Stopping the spouts, and finishing their tuples. Ctrl-C skips that.")
                await master.change(
                    deployment.name, lambda each: lifecycle.kill(each, None, time.time())
                )
                await show_until(lambda: bool(display.never_started))
    if display.never_started:
        raise SquallError(
            f"Never started: {', '.join(display.never_started)}. See the errors above."
        )


def _submit(master: Master, definition: Definition, archive: IO[bytes]) -> None:
    with open_nimbus([(LOOPBACK, master.seat.settings.nimbus_port)]) as nimbus:
        submit(nimbus, definition, archive)
