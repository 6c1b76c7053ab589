"""The Thrift calls that control running workers."""

import time
from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import replace

from squall.cluster.host.processes import LOG_LEVELS
from squall.cluster.protocol.messages import WorkerAction
from squall.cluster.store.records import ROOT_LOGGER, Controls, Deployment, LogLevel
from squall.nimbus.election import Candidate
from squall.stream.errors import SquallError
from squall.thrift.idl import storm

_PROFILE_ACTIONS: dict[int, Literal["dump", "dump_heap", "restart"]] = {
    storm.ProfileAction.JSTACK_DUMP: "dump",
    storm.ProfileAction.JMAP_DUMP: "dump_heap",
    storm.ProfileAction.JVM_RESTART: "restart",
}


class ControlCalls:
    """Log levels, debug sampling, credentials and the profiler."""

    def __init__(self, nimbus: Candidate) -> None:
        self._nimbus = nimbus

    def _find(self, id_or_name: str) -> Deployment:
        """Accept both: the IDL's log calls take a name, but Storm's clients send the id."""
        master = self._nimbus.master
        return master.deployments.get(id_or_name) or master.by_name(id_or_name)

    async def _update_controls(self, name: str, step: Callable[[Controls], Controls]) -> None:
        await self._nimbus.master.change(
            name, lambda each: replace(each, controls=step(each.controls))
        )

    async def setLogConfig(self, id_or_name: str, config: Any) -> None:
        deployment, now = self._find(id_or_name), time.time()
        changes: dict[str, LogLevel | None] = {}
        for logger, requested in (config.named_logger_level or {}).items():
            if requested.action == storm.LogLevelAction.REMOVE:
                changes[logger] = None
            elif requested.action == storm.LogLevelAction.UPDATE:
                if logger != ROOT_LOGGER and not deployment.program.java:  # or a Java logger
                    _check_component(deployment, logger, f"A logger is {ROOT_LOGGER} or one of")
                changes[logger] = _log_level(requested, now)

        def step(controls: Controls) -> Controls:
            levels = controls.current_log_levels(now) | changes
            return replace(controls, log_levels={k: each for k, each in levels.items() if each})

        await self._update_controls(deployment.name, step)

    def getLogConfig(self, id_or_name: str) -> Any:
        now = time.time()
        levels = self._find(id_or_name).controls.current_log_levels(now)
        return storm.LogConfig(
            {
                logger: storm.LogLevel(
                    action=storm.LogLevelAction.UNCHANGED,
                    target_log_level=each.level,
                    reset_log_level_timeout_secs=round(each.until - now) if each.until else 0,
                    reset_log_level_timeout_epoch=int(each.until * 1000) if each.until else None,
                )
                for logger, each in levels.items()
            }
        )

    async def debug(self, name: str, component: str | None, enable: bool, percent: float) -> None:
        if component:
            _check_component(self._nimbus.master.by_name(name), component, "The components are")
        if enable and not 0 <= percent <= 100:
            raise SquallError(f"The sampling percentage must be from 0 to 100, not {percent:g}")
        new = {component or "": percent if enable else 0.0}
        await self._update_controls(name, lambda each: replace(each, sampling=each.sampling | new))

    async def uploadNewCredentials(self, name: str, credentials: Any) -> None:
        new = credentials.creds if credentials else {}
        await self._update_controls(
            name, lambda each: replace(each, credentials=each.credentials | new)
        )

    def setWorkerProfiler(self, topology_id: str, request: Any) -> None:
        master = self._nimbus.master
        deployment = master.by_id(topology_id)
        action = _PROFILE_ACTIONS.get(request.action)
        if action is None or (action == "dump_heap" and not deployment.program.java):
            name = storm.ProfileAction._VALUES_TO_NAMES.get(request.action, request.action)
            raise SquallError(
                f"{name} is not available. Squall has JSTACK_DUMP and JVM_RESTART, and JMAP_DUMP "
                "for a topology with Java components."
            )
        node, ports = request.nodeInfo.node, request.nodeInfo.port
        slots = [s for s in deployment.slots if node in (s.host, s.supervisor) and s.port in ports]
        if not slots:
            raise SquallError(f"{deployment.name} has no worker on {node}, ports {sorted(ports)}")
        master.worker_actions.update((slot, WorkerAction(slot.port, action)) for slot in slots)
        master.changed.set()

    def getComponentPendingProfileActions(
        self, topology_id: str, component: str, action: int
    ) -> list[Any]:
        """An action stays pending only while its supervisor is disconnected."""
        master = self._nimbus.master
        slots = {
            worker.slot
            for worker in master.by_id(topology_id).assignment.workers
            if any(executor.component == component for executor in worker.executors)
        }
        return [
            storm.ProfileRequest(storm.NodeInfo(slot.host, [slot.port]), action)
            for slot, pending in master.worker_actions
            if slot in slots and pending.action == _PROFILE_ACTIONS.get(action)
        ]


def _check_component(deployment: Deployment, name: str, lead_in: str) -> None:
    known = sorted(each.id for each in deployment.program.topology.components)
    if name not in known:
        raise SquallError(
            f"{deployment.name} has no component {name}. {lead_in} {', '.join(known)}."
        )


def _log_level(requested: Any, now: float) -> LogLevel:
    level = (requested.target_log_level or "").upper()
    if level not in LOG_LEVELS:
        raise SquallError(f"{level} is not a log level. They are {', '.join(LOG_LEVELS)}.")
    seconds = requested.reset_log_level_timeout_secs or 0
    return LogLevel(level, now + seconds if seconds > 0 else None)
