"""`squall local`: runs a Java main class against a private cluster inside this process.

The cluster lasts as long as the JVM does, which stays for a given time after the main method has
returned. Then, or on Ctrl-C, the topologies are drained, unless a second Ctrl-C interrupts that.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from squall.cli.daemons import open_cluster, stop_requests
from squall.cli.run.display import Display
from squall.cli.run.private_cluster import private_conf
from squall.cli.terminal import say
from squall.cluster.host.processes import LOG_FORMAT, allow_many_files, describe_exit
from squall.cluster.settings.keys import LOOPBACK, Conf
from squall.nimbus import lifecycle
from squall.nimbus.master import Master, NotAliveError
from squall.projects.java.client import Main, redirected_command, running_tethered
from squall.stream.errors import SquallError
from squall.ui.daemon import open_ui

_SLOTS = 16  # what the main class will ask for is not known beforehand
_REFRESH_SECS = 0.1


def run_main(main: Main, conf: Conf, overrides: Conf, seconds: float) -> None:
    logging.basicConfig(level=logging.WARNING, format=LOG_FORMAT)
    allow_many_files()
    with private_conf(_SLOTS) as private:
        asyncio.run(_run(main, conf | private | overrides, overrides, seconds))


async def _run(main: Main, conf: Conf, overrides: Conf, seconds: float) -> None:
    stop = stop_requests()
    client_conf = {key: each for key, each in conf.items() if each is not None}
    client_conf |= {"nimbus.seeds": [LOOPBACK], "nimbus.host": None, "drpc.servers": [LOOPBACK]}
    with (
        redirected_command(main, client_conf, overrides, seconds) as command,
        _Displays() as displays,  # closed after the cluster, so that it prints the last log lines
    ):
        async with open_cluster(conf) as (nimbus, _), open_ui(conf, embedded=True) as ui:
            master = nimbus.master
            port = master.context.settings.nimbus_port
            say(f"Running {main.name}. Nimbus is on {LOOPBACK}:{port}. Ctrl-C stops it.\nUI: {ui}")
            with running_tethered(command, sys.stdout) as process:
                await displays.show_until(master, stop, lambda: process.poll() is not None)
                status = process.poll()
            stop.clear()
            for each in list(master.deployments.values()):
                with suppress(NotAliveError):  # the main class may have killed it
                    await master.change(each.name, lambda it: lifecycle.kill(it, None, time.time()))
            await displays.show_until(
                master, stop, lambda: not master.deployments or bool(displays.never_started)
            )
    if status:
        raise SquallError(f"{main.name} {describe_exit(status)}")
    if never := displays.never_started:
        raise SquallError(f"Never started: {', '.join(never)}. See the errors above.")


class _Displays(ExitStack):
    """A display for each topology, from when it is submitted."""

    def __init__(self) -> None:
        super().__init__()
        self._by_id: dict[str, Display] = {}

    @property
    def never_started(self) -> list[str]:
        return [name for each in self._by_id.values() for name in each.never_started]

    async def show_until(
        self, master: Master, stop: asyncio.Event, done: Callable[[], bool]
    ) -> None:
        while not (stop.is_set() or done()):
            for each in master.deployments.values():
                if each.id not in self._by_id and each.slots:
                    log_path = master.context.settings.log_path
                    display = Display(each, master.stats[each.id], log_path, live=False)
                    self._by_id[each.id] = display
                    self.enter_context(display)
                    display.say(f"Running {each.name} on {len(each.slots)} worker(s).")
                if each.id in self._by_id:
                    self._by_id[each.id].refresh()
            await asyncio.sleep(_REFRESH_SECS)
