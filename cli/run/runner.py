"""`squall run`: runs one topology on a private cluster inside this process.

The topology is submitted through Thrift, as it would be to a real cluster. `--for` counts from when
every component has started. At the end the topology is drained, unless a second Ctrl-C interrupts
that. A reload checks the new version first, and kills the old one only if the new one is valid.
A job ends when Nimbus removes it, as on any cluster.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import quote

from squall.cli.daemons import open_cluster, stop_requests
from squall.cli.progress import describe_guarantee, report_outcome
from squall.cli.run.dead_letters import save_dead_letters
from squall.cli.run.debug_console import NO_TIMEOUTS_CONF, DebugConsole
from squall.cli.run.display import Display
from squall.cli.run.isolation import Isolated, isolate
from squall.cli.run.private_cluster import private_conf
from squall.cli.submit import load_checked, submit
from squall.cli.terminal import note, say
from squall.cluster.host.background import running
from squall.cluster.host.processes import LOG_FORMAT, allow_many_files
from squall.cluster.net.access import access_for
from squall.cluster.net.tls import client_tls
from squall.cluster.settings.keys import LOOPBACK, Conf
from squall.cluster.store.records import Deployment, Outcome
from squall.drpc.daemon import Ports
from squall.nimbus import lifecycle
from squall.nimbus.master import Master, NotAliveError
from squall.nimbus.submission import check_blobs, check_files, check_name, examine, topology_conf
from squall.projects.flux.reader import Definition
from squall.projects.project import Choices, Project, find_project
from squall.stream.errors import SquallError
from squall.stream.stock import DRPC_SPOUT
from squall.thrift.client import open_nimbus
from squall.ui import links
from squall.ui.daemon import open_ui

_REFRESH_SECS = 0.1
_SPARE_SLOTS = 16  # for a reload that asks for more workers
_RELOAD_WAIT_SECS = 1  # for the old version to drain


def run(
    choices: Choices, conf: Conf, overrides: Conf, seconds: float | None, reload: bool, debug: bool
) -> None:
    project = find_project(choices, overrides)
    overrides = (NO_TIMEOUTS_CONF if debug else {}) | overrides
    definition = load_checked(project, overrides)
    with project.packaged(conf) as archive:
        run_packaged(
            definition, archive, conf, overrides, seconds, project if reload else None, debug
        )


def run_packaged(
    definition: Definition,
    archive: IO[bytes],
    conf: Conf,
    overrides: Conf,
    seconds: float | None,
    watched: Project | None = None,
    debug: bool = False,
) -> None:
    logging.basicConfig(level=logging.WARNING, format=LOG_FORMAT)
    allow_many_files()
    own_conf = topology_conf(conf, None) | definition.conf
    program = examine(definition.as_thrift, own_conf, None)
    workers, is_job = program.workers_usable, program.settings.until_done
    if is_job and watched:
        raise SquallError("--reload cannot be used with --until-done")
    isolated = isolate(definition, conf, overrides)
    with private_conf(workers + (_SPARE_SLOTS if watched else 0)) as private:
        console = DebugConsole(Path(private["storm.local.dir"], "console")) if debug else None
        runner = _Runner(conf | private | overrides, overrides, seconds, console)
        try:
            asyncio.run(runner.run(isolated, archive, watched))
        finally:
            save_dead_letters(runner.versions, conf | private | overrides)
    report_outcome(definition.name, runner.outcome, is_job)


class _Runner:
    """Starts the cluster, and takes the topology through its start, reloads and drain."""

    _master: Master
    _drpc: Ports
    _display: Display
    _name: str

    def __init__(
        self, conf: Conf, overrides: Conf, seconds: float | None, console: DebugConsole | None
    ) -> None:
        self.versions: list[Deployment] = []  # one for each start or reload
        self.outcome: Outcome | None = None
        self._conf = conf
        self._overrides = overrides
        self._seconds = float("inf") if seconds is None else seconds
        self._console = console
        self._changed = asyncio.Event()
        # Holds the display. It closes after the cluster, so that it prints the last log lines.
        self._display_stack = ExitStack()

    async def run(self, isolated: Isolated, archive: IO[bytes], watched: Project | None) -> None:
        self._stop = stop_requests()
        async with AsyncExitStack() as stack:
            stack.enter_context(self._display_stack)
            nimbus, self._drpc = await stack.enter_async_context(open_cluster(self._conf))
            self._ui = await stack.enter_async_context(open_ui(self._conf, embedded=True))
            self._master = nimbus.master
            if watched:
                from squall.cli.run.reload import watch

                await stack.enter_async_context(running(watch(watched, self._changed)))
            await self._start(isolated, archive)
            # The time does not count while a slow machine is still starting the components.
            await self._show_until(lambda: self._display.all_started_or_failing)
            end = time.monotonic() + self._seconds
            if self.versions[0].program.settings.until_done and self._display.never_started:
                end = 0.0  # the job could never finish
            while await self._show_until(lambda: time.monotonic() >= end or self._changed.is_set()):
                if not (watched and self._changed.is_set()):
                    break
                await self._reload(watched.choices)
            await self._finish()
            self.outcome = self._last_outcome()
        if never := self._display.never_started:
            raise SquallError(f"Never started: {', '.join(never)}. See the errors above.")

    async def _start(self, isolated: Isolated, archive: IO[bytes]) -> None:
        master, drpc, settings = self._master, self._drpc, self._master.context.settings
        definition, writes_to = isolated
        if writes_to:
            say("\n  ".join(["Outside its private cluster, this run writes to:", *writes_to]))

        def send() -> Any:
            with open_nimbus(
                [(LOOPBACK, settings.nimbus_port)], tls=client_tls(settings)
            ) as nimbus:
                return submit(nimbus, definition, archive)

        summary = await asyncio.to_thread(send)
        self._name = definition.name
        deployment = master.by_name(definition.name)
        if not deployment.slots:
            raise SquallError("There is no slot to run in: see supervisor.slots.ports")
        self.versions.append(deployment)
        stats, live = master.stats[deployment.id], self._console is None
        display = self._display = Display(deployment, stats, settings.log_path, live)
        self._display_stack.enter_context(display)
        display.say(
            f"Running {deployment.name} on {len(deployment.assignment.workers)} worker(s). "
            f"Nimbus is on {LOOPBACK}:{settings.nimbus_port}. Ctrl-C stops it."
        )
        display.say("\n".join(describe_guarantee(summary)))
        display.say(f"UI: {self._ui}{links.topology(deployment.id)}")
        for spout in definition.topology.components:
            if spout.stock == DRPC_SPOUT:
                path = f"/drpc/{quote(spout.argv[0], safe='')}/ARGUMENTS"
                scheme = access_for(settings).scheme
                curl = f", or: curl {scheme}://{LOOPBACK}:{drpc.http}{path}" if drpc.http else ""
                display.say(f"DRPC on port {drpc.thrift}{curl}")

    async def _show_until(self, done: Callable[[], bool]) -> bool:
        """Refresh the display until `done`. Return False if Ctrl-C or a kill came first."""
        while not self._stop.is_set() and self._master.find(self._name):
            with self._console.claimed() if self._console else nullcontext(True) as has_terminal:
                if has_terminal and done():
                    return True
                if has_terminal:
                    self._display.refresh()
            await asyncio.sleep(_REFRESH_SECS)
        return False

    async def _kill(self, wait_secs: int | None) -> None:
        await self._master.change(
            self._name, lambda each: lifecycle.kill(each, wait_secs, time.time())
        )

    async def _reload(self, choices: Choices) -> None:
        """Replace the running version. If the new one is invalid, leave the old one running."""
        self._changed.clear()
        with ExitStack() as stack:
            try:
                project = find_project(choices, self._overrides)
                definition = await asyncio.to_thread(load_checked, project, self._overrides)
                check_name(definition.name)
                own_conf = topology_conf({}, json.dumps(definition.conf))
                program = examine(definition.as_thrift, own_conf, None)
                isolated = isolate(definition, self._conf, self._overrides)
                check_blobs(program, self._master.blobs)
                check_files(program, set(map(PurePosixPath, project.contents())))
                archive = await asyncio.to_thread(stack.enter_context, project.packaged(self._conf))
            except (SquallError, OSError) as error:
                self._display.say(f"Not reloading. {error}")
                return
            await self._kill(_RELOAD_WAIT_SECS)
            await self._show_until(lambda: False)
            if not self._stop.is_set():
                self._display_stack.close()
                note("Reloading.")
                await self._start(isolated, archive)

    def _last_outcome(self) -> Outcome | None:
        if live := self._master.find(self._name):
            return live.outcome or self._master.stats[live.id].outcome(live.assignment)
        return self._master.past(self._name).outcome

    async def _finish(self) -> None:
        if self._master.find(self._name):
            self._stop.clear()
            self._display.say("Stopping the spouts, and finishing their tuples. Ctrl-C skips that.")
            with suppress(NotAliveError):  # a job may have just finished
                await self._kill(None)
            await self._show_until(lambda: bool(self._display.never_started))
