"""Nimbus's state as the structs that Storm's clients expect."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from squall.cluster.protocol.messages import ERRORS_KEPT
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.masking import redact
from squall.cluster.store.records import Decision, Deployment, NimbusAddress, Placement, Program
from squall.nimbus.master import Master
from squall.nimbus.scheduling.pool import by_supervisor
from squall.nimbus.stats.topology import WINDOWS, TopologyStats
from squall.nimbus.views import resources
from squall.stream.counters import Counters, Metric
from squall.stream.errors import SquallError
from squall.stream.layout import Executor
from squall.stream.topology import Component, Topology
from squall.thrift.idl import STORM_VERSION, storm

_ERROR_BYTES = 400_000  # the most error text in one reply; Java clients read only 1 MiB
_PROGRESS_FIELDS = "checkpoint", "checkpoint_secs", "dead_letters", "open_windows", "done", "total"
_ERRORS_SHOWN = {storm.NumErrorsChoice.NONE: 0, storm.NumErrorsChoice.ONE: 1}


class View(NamedTuple):
    """One topology at one moment."""

    deployment: Deployment
    stats: TopologyStats
    copies: int  # how many Nimbuses hold its code
    now: float
    shortage: str | None = None  # what it lacks to run as it should
    advice: Mapping[str, Decision] = {}  # the autoscaler's, by bolt

    def workers(self) -> list[tuple[Placement, int]]:
        """Each worker's placement and uptime."""
        assignment = self.deployment.assignment
        return [
            (worker, _uptime(report.started_at, self.now) if report and report.alive else 0)
            for worker, report in zip(
                assignment.workers, self.stats.reports(assignment), strict=True
            )
        ]


def view_of(master: Master, deployment: Deployment) -> View:
    copies = master.replicas.count(deployment.program.code)
    shortage = master.shortages.get(deployment.id)
    advice = master.autoscalers[deployment.id].advice
    return View(deployment, master.stats[deployment.id], copies, time.time(), shortage, advice)


def component_of(deployment: Deployment, name: str) -> Component:
    components = {each.id: each for each in deployment.program.topology.components}
    if name not in components:
        known = ", ".join(sorted(components))
        raise SquallError(f"{deployment.name} has no component {name}. It has {known}.")
    return components[name]


def _uptime(since: float, now: float) -> int:
    return max(0, int(now - since))


def nimbus_summary(address: NimbusAddress, leads: bool, tls: bool, now: float) -> Any:
    uptime = _uptime(address.started_at, now)
    host, port = address.host, address.thrift_port
    return storm.NimbusSummary(host, port, uptime, leads, STORM_VERSION, port if tls else 0)


def supervisor_summaries(master: Master) -> list[Any]:
    deployments, now = master.deployments.values(), time.time()
    used = Counter(slot.supervisor for each in deployments for slot in each.slots)
    reserved = by_supervisor(pair for each in deployments for pair in each.reserved.items())
    return [
        storm.SupervisorSummary(
            host=hello.host,
            uptime_secs=_uptime(hello.started_at, now),
            num_workers=len(hello.ports),
            num_used_workers=used[hello.id],
            supervisor_id=hello.id,
            version=STORM_VERSION,
            squall_version=hello.version,
            blacklisted=hello.id in master.drains or hello.host in master.drains,
            **resources.of_supervisor(
                hello.capacity or {}, reserved.get(hello.id, {}), used[hello.id] >= len(hello.ports)
            ),
        )
        for hello in (each.hello for each in master.supervisors.live(time.monotonic()))
    ]


def shown_conf(program: Program) -> str:
    conf = parse_json_conf(program.json_conf) | {"topology.workers": program.workers_wanted}
    return json.dumps(redact(conf))


def shown_topology(program: Program) -> Topology:
    return Topology(
        tuple(
            replace(
                each,
                argv=redact(each.argv),
                json_conf=json.dumps(redact(parse_json_conf(each.json_conf))),
            )
            for each in program.topology.components
        )
    )


def common_fields(view: View) -> dict[str, Any]:
    deployment = view.deployment
    return {
        "id": deployment.id,
        "name": deployment.name,
        "uptime_secs": _uptime(deployment.submitted_at, view.now),
        "status": "REBALANCING" if deployment.changing else deployment.status.value,
        "sched_status": view.shortage,
        "owner": deployment.owner,
        "replication_count": view.copies,
    }


def sizes(view: View) -> dict[str, int]:
    executors = view.deployment.program.executors
    return {
        "num_tasks": sum(len(each.tasks) for each in executors),
        "num_executors": len(executors),
        "num_workers": len(view.deployment.slots),
    }


def namespace_of(deployment: Deployment) -> str:
    return deployment.program.settings.state_namespace or deployment.name


def guarantee_fields(view: View) -> dict[str, Any]:
    deployment, checkpoints = view.deployment, None
    program = deployment.program
    if program.is_checkpointed:
        checkpoints = storm.CheckpointSummary(namespace_of(deployment))
        if progress := view.stats.checkpoints(deployment.assignment):
            for field in _PROGRESS_FIELDS:
                setattr(checkpoints, field, getattr(progress, field))
            checkpoints.problem = progress.problem or None
    level, weakened_by = program.guarantee
    return {"guarantee": level.value, "weakened_by": weakened_by, "checkpoints": checkpoints}


def topology_summary(view: View) -> Any:
    return storm.TopologySummary(
        **sizes(view),
        **common_fields(view),
        **guarantee_fields(view),
        **resources.of_summary(view.deployment),
    )


def errors(view: View, component: str) -> list[Any]:
    return [
        storm.ErrorInfo(error.text, int(error.time), slot.host, slot.port)
        for error, slot in view.stats.errors(component)
    ]


def within_a_frame(by_component: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Trim errors to fit one reply. Components get equal shares, and lose their oldest first."""
    share = _ERROR_BYTES // max(1, sum(map(bool, by_component.values())))
    for found in by_component.values():
        while len(found) > 1 and sum(len(each.error.encode()) for each in found) > share:
            found.pop()
        for latest in found[:1]:
            latest.error = latest.error.encode()[:share].decode(errors="ignore")
    return by_component


def debug_options(view: View) -> dict[str, Any]:
    """Keyed by component. The options for the whole topology are under its id."""
    return {
        name or view.deployment.id: storm.DebugOptions(percent > 0, percent)
        for name, percent in view.deployment.controls.sampling.items()
    }


def executor_summaries(view: View) -> list[tuple[Executor, Any]]:
    """Each executor with its `ExecutorSummary`, whose `stats` are left unset."""
    summaries = {
        executor: storm.ExecutorSummary(
            executor_info=storm.ExecutorInfo(executor.first, executor.last),
            component_id=executor.component,
            host=worker.slot.host,
            port=worker.slot.port,
            uptime_secs=uptime,
        )
        for worker, uptime in view.workers()
        for executor in worker.executors
    }
    return sorted(summaries.items())


def topology_info(view: View, options: Any) -> Any:
    components = view.deployment.program.topology.components
    spouts = {each.id for each in components if each.role == "spout"}
    executors = executor_summaries(view)
    for executor, summary in executors:
        summary.stats = _executor_stats(
            executor, executor.component in spouts, view.stats, view.now
        )
    shown = _ERRORS_SHOWN.get(options and options.num_err_choice, ERRORS_KEPT)
    return storm.TopologyInfo(
        executors=[summary for _, summary in executors],
        errors=within_a_frame({each.id: errors(view, each.id)[:shown] for each in components}),
        component_debug=debug_options(view),
        **common_fields(view),
        **resources.of_info(view.deployment),
    )


def _executor_stats(executor: Executor, is_spout: bool, stats: TopologyStats, now: float) -> Any:
    windows = {window: stats.counters(executor.tasks, window, now) for window in WINDOWS}

    def table(metric: Metric, value: Callable[[Counters, str, str], float]) -> dict[str, Any]:
        """Window -> stream -> value, for the streams that have `metric`."""
        return {
            window: {
                storm.GlobalStreamId(source, stream) if source else stream: value(
                    counters, source, stream
                )
                for name, source, stream in list(counters)
                if name == metric
            }
            for window, counters in windows.items()
        }

    def counts(metric: Metric) -> dict[str, Any]:
        return table(metric, lambda counters, *stream: int(counters[metric, *stream]))

    def millis(seconds: Metric, per: Metric) -> dict[str, Any]:
        return table(per, lambda c, *stream: 1000 * c[seconds, *stream] / c[per, *stream])

    outcomes = counts("acked"), counts("failed"), millis("ack_secs", "acked")
    if is_spout:
        specific = storm.ExecutorSpecificStats(spout=storm.SpoutStats(*outcomes))
    else:
        bolt = storm.BoltStats(*outcomes, counts("executed"), millis("execute_secs", "executed"))
        specific = storm.ExecutorSpecificStats(bolt=bolt)
    return storm.ExecutorStats(counts("emitted"), counts("transferred"), specific, rate=1.0)
