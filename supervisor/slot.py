"""Keeps one worker running in one slot, until it is told to stop."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from squall.cluster.files import private_dir
from squall.cluster.messages import ComponentError, Report, WorkerSpec
from squall.cluster.settings import TopologySettings, parse, parse_json_conf
from squall.stream.backoff import Backoff
from squall.stream.errors import SquallError
from squall.supervisor.code import CodeCache
from squall.supervisor.process import WorkerProcess

log = logging.getLogger(__name__)

_EXIT_MARGIN_SECS = 2.0  # beyond what the worker allows its children
_LOG_TAIL_BYTES = 1500


@dataclass(frozen=True)
class Host:
    """What every slot of a supervisor shares."""

    workers_dir: Path
    code: CodeCache
    report: Callable[[Report], None]
    tethered: bool


class SlotKeeper:
    def __init__(self, host: Host, spec: WorkerSpec, adopted: WorkerProcess | None = None) -> None:
        self.spec = spec
        self._host = host
        self._process = adopted
        self._log_file = Path(spec.log_dir, "worker.log")
        conf = parse_json_conf(spec.cluster_conf) | parse_json_conf(spec.deployment.json_conf)
        self._settings = parse(TopologySettings, conf)
        self._stop = asyncio.Event()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def update(self, spec: WorkerSpec) -> None:
        self.spec = spec
        if self._process:
            self._process.channel.send(spec)

    def stop(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        """Returns once the slot has been stopped and its worker is gone."""
        keeping = asyncio.create_task(self._keep_running())
        keeping.add_done_callback(lambda _: self.stop())
        try:
            await self._stop.wait()
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
            if self._process:
                await self._shut_down(self._process)
        if not keeping.cancelled():
            keeping.result()

    async def _keep_running(self) -> None:
        backoff = Backoff()
        while True:
            started_at = time.monotonic()
            try:
                cause = await self._run_once()
            except (OSError, SquallError) as error:
                cause = f"could not be started: {error}"
            wait = backoff.after_death(time.monotonic() - started_at)
            self._report_death(cause, wait)
            await asyncio.sleep(wait)

    async def _run_once(self) -> str:
        if self._process is None:
            await self._host.code.provide(self.spec.deployment)
            private_dir(self._log_file.parent)
            folder = self._host.workers_dir / str(self.spec.slot.port)
            self._process = await WorkerProcess.launch(folder, self._log_file, self._host.tethered)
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
        """Until the worker exits, or hangs, which the result then describes."""
        allowed = self._settings.start_timeout
        while True:
            try:
                async with asyncio.timeout(allowed):
                    message = await process.channel.receive()
            except TimeoutError:
                return f"was silent for {allowed:g} s, and was killed"
            except ConnectionError:
                return None
            if isinstance(message, Report):
                # Reports come once a second, so a shorter timeout must not count that as silence.
                allowed = max(self._settings.worker_timeout, 2.0)
                self._host.report(message)

    async def _shut_down(self, process: WorkerProcess) -> None:
        process.terminate()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.shutdown_secs + _EXIT_MARGIN_SECS):
                await self._relay_reports(process)
        await process.end()
        log.info("Stopped worker %s of %s", self.spec.slot, self.spec.deployment.id)

    def _report_death(self, cause: str, wait: float) -> None:
        slot, deployment = self.spec.slot, self.spec.deployment
        text = f"Worker {slot} {cause}. Restarting it" + (f" in {wait:g} s." if wait else ".")
        with suppress(OSError), self._log_file.open("rb") as file:
            file.seek(max(0, self._log_file.stat().st_size - _LOG_TAIL_BYTES))
            text += f"\nEnd of {self._log_file}:\n{file.read().decode(errors='replace').rstrip()}"
        log.warning("%s: %s", deployment.id, text)
        now = time.time()
        [placement] = [each for each in deployment.assignment.workers if each.slot == slot]
        components = {executor.component for executor in placement.executors}
        self._host.report(
            Report(
                topology_id=deployment.id,
                epoch=deployment.assignment.epoch,
                slot=slot,
                started_at=now,
                errors=tuple(ComponentError(now, each, text) for each in components),
            )
        )
