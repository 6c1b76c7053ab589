"""Keeps one worker running in one slot, until it is told to stop.

A worker that exits, hangs or cannot be launched is reported to Nimbus as dead, and restarted after
a back-off. A requested restart is not reported, and has no back-off. A worker may learn from its
peers that it has been replaced. It is then not restarted until Nimbus sends a new assignment.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from squall.cluster.host.background import running, wait_for_event
from squall.cluster.host.files import private_dir
from squall.cluster.protocol.messages import ComponentError, Replaced, Report, WorkerSpec
from squall.cluster.settings.conf import layered
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.settings.masking import Scrubber, redact
from squall.stream.backoff import Backoff
from squall.supervisor.code import CodeCache
from squall.supervisor.process import WorkerProcess, receive_from_worker

log = logging.getLogger(__name__)

_EXIT_MARGIN_SECS = 2.0  # added to the time that the worker gives its children to exit
_REPLACED_CHECK_SECS = 0.2
_BLOB_RETRY_SECS = 30.0
_LOG_TAIL_BYTES = 1500


@dataclass
class SlotContext:
    """What every slot of a supervisor shares."""

    workers_dir: Path
    code: CodeCache
    report: Callable[[Report], None]
    tethered: bool
    leave_workers_running: bool = False  # so that the next supervisor can adopt them


class SlotRunner:
    """Launches and restarts one slot's worker, and relays its reports to Nimbus."""

    def __init__(
        self, context: SlotContext, spec: WorkerSpec, adopted: WorkerProcess | None = None
    ) -> None:
        self.spec = spec
        self._context = context
        self._process = adopted
        self._log_file = Path(spec.log_dir, "worker.log")
        self._folder = context.workers_dir / str(spec.slot.port)
        conf = layered(spec.cluster_conf, spec.deployment.program.json_conf)
        self._settings = parse(TopologySettings, conf)
        self._stop = asyncio.Event()
        self._updated = asyncio.Event()
        # The epoch in which the worker learnt that it had been replaced.
        self._replaced_in: int | None = None
        self._restarting = self._reported = False

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def update(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self._updated.set()
        if self._process:
            self._process.channel.send(spec)

    def dump(self, of_heap: bool = False) -> None:
        # Until its first report it has no handler, and the signal would kill it.
        if self._process and self._reported:
            self._process.signal(signal.SIGUSR2 if of_heap else signal.SIGUSR1)

    def restart(self) -> None:
        if self._process:
            self._restarting = True
            self._process.signal(signal.SIGTERM)

    def stop(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        """Run the slot. Return once it has been stopped and its worker is gone."""
        keeping = asyncio.create_task(self._keep_running())
        keeping.add_done_callback(lambda _: self.stop())
        try:
            await self._stop.wait()
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
            if self._process and not self._context.leave_workers_running:
                await self._shut_down(self._process)
        if not keeping.cancelled():
            keeping.result()

    async def _keep_running(self) -> None:
        backoff = Backoff()
        async with running(self._keep_blobs_current()):
            while True:
                while self._replaced_in == self.spec.deployment.assignment.epoch:
                    await asyncio.sleep(_REPLACED_CHECK_SECS)
                started_at = time.monotonic()
                try:
                    cause = await self._run_once()
                except Exception as error:  # no error here may affect the other slots
                    cause = f"could not be started: {error}"
                if self._restarting:
                    self._restarting = False
                    continue
                wait = backoff.after_death(time.monotonic() - started_at)
                self._report_death(cause, wait)
                await asyncio.sleep(wait)

    async def _keep_blobs_current(self) -> None:
        while True:
            await wait_for_event(self._updated, _BLOB_RETRY_SECS)
            try:
                await self._context.code.provide(self.spec.deployment)
            except Exception as error:
                text = self._masked(str(error))
                log.warning("Cannot update the files of %s: %s", self.spec.deployment.id, text)

    async def _run_once(self) -> str:
        """Run one worker process to its end, and describe how it ended."""
        if self._process is None:
            await self._context.code.provide(self.spec.deployment)
            private_dir(self._log_file.parent)
            self._reported = False
            self._process = await WorkerProcess.launch(
                self._folder, self._log_file, self._context.tethered
            )
            self._process.channel.send(self.spec)
            log.info(
                "Started worker %s for %s as pid %d",
                *(self.spec.slot, self.spec.deployment.id, self._process.pid),
            )
        hang = await self._relay_reports(self._process)
        process, self._process = self._process, None
        ending = await process.end()
        return hang or ending

    async def _relay_reports(self, process: WorkerProcess) -> str | None:
        """Relay reports until the worker exits (return None) or hangs (return a description)."""
        settings, may_reconnect = self._settings, not self._context.tethered
        while True:
            allowed = settings.worker_timeout if self._reported else settings.start_timeout
            try:
                message = await receive_from_worker(process.channel, allowed, self.dump)
            except TimeoutError:
                return f"was silent for {allowed:g} s, and was killed"
            except ConnectionError:
                if not (may_reconnect and await process.reconnect(self._folder)):
                    return None
                # Not again until a report arrives, or unreadable messages would make this loop for
                # ever.
                may_reconnect = False
                process.channel.send(self.spec)
                continue
            if isinstance(message, Report):
                self._reported, may_reconnect = True, not self._context.tethered
                self._context.report(message)
            elif isinstance(message, Replaced):
                log.warning("Worker %s has been replaced. Waiting for Nimbus.", self.spec.slot)
                self._replaced_in, self._restarting = self.spec.deployment.assignment.epoch, True

    async def _shut_down(self, process: WorkerProcess) -> None:
        process.signal(signal.SIGTERM)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.longest_stop_secs + _EXIT_MARGIN_SECS):
                await self._relay_reports(process)
        await process.end()
        log.info("Stopped worker %s of %s", self.spec.slot, self.spec.deployment.id)

    def _masked(self, text: str) -> str:
        scrubber = Scrubber(layered(self.spec.cluster_conf, self.spec.deployment.program.json_conf))
        return str(redact(scrubber.scrub(text.encode(errors="backslashreplace")).decode()))

    def _report_death(self, cause: str, wait: float) -> None:
        slot, deployment = self.spec.slot, self.spec.deployment
        text = f"Worker {slot} {cause}. Restarting it" + (f" in {wait:g} s." if wait else ".")
        with suppress(OSError), self._log_file.open("rb") as file:
            file.seek(max(0, self._log_file.stat().st_size - _LOG_TAIL_BYTES))
            text += f"\nEnd of {self._log_file}:\n{file.read().decode(errors='replace').rstrip()}"
        text = self._masked(text)
        log.warning("%s: %s", deployment.id, text)
        now = time.time()
        [placement] = [each for each in deployment.assignment.workers if each.slot == slot]
        components = {executor.component for executor in placement.executors}
        self._context.report(
            Report(
                topology_id=deployment.id,
                epoch=deployment.assignment.epoch,
                slot=slot,
                started_at=now,
                alive=False,
                crash=text,
                errors=tuple(ComponentError(now, each, text) for each in components),
            )
        )
