"""Nimbus's state as the structs that Storm's clients expect."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from squall.cluster.messages import ERRORS_KEPT
from squall.cluster.state import Deployment, NimbusAddress
from squall.nimbus.stats import WINDOWS, TopologyStats
from squall.nimbus.supervisors import Member
from squall.stream.counters import Counters, Metric
from squall.stream.layout import Executor
from squall.thrift.idl import STORM_VERSION, storm

_ERRORS_SHOWN = {storm.NumErrorsChoice.NONE: 0, storm.NumErrorsChoice.ONE: 1}


def _uptime(since: float, now: float) -> int:
    return max(0, int(now - since))


def nimbus_summary(address: NimbusAddress, now: float) -> Any:
    uptime = _uptime(address.started_at, now)
    return storm.NimbusSummary(address.host, address.thrift_port, uptime, True, STORM_VERSION, 0)


def cluster_summary(
    address: NimbusAddress, members: Iterable[Member], deployments: list[Deployment], now: float
) -> Any:
    used = Counter(w.slot.supervisor for each in deployments for w in each.assignment.workers)
    supervisors = [
        storm.SupervisorSummary(
            host=hello.host,
            uptime_secs=_uptime(hello.started_at, now),
            num_workers=len(hello.ports),
            num_used_workers=used[hello.id],
            supervisor_id=hello.id,
            version=STORM_VERSION,
        )
        for hello in (member.hello for member in members)
    ]
    return storm.ClusterSummary(
        supervisors=supervisors,
        nimbus_uptime_secs=_uptime(address.started_at, now),
        topologies=[topology_summary(each, now) for each in deployments],
        nimbuses=[nimbus_summary(address, now)],
    )


def _common(deployment: Deployment, now: float) -> dict[str, Any]:
    running = len(deployment.assignment.workers)
    wanted = min(deployment.workers_wanted, len(deployment.executors))
    shortage = f"Running on {running} of {wanted} workers: too few free slots"
    return {
        "id": deployment.id,
        "name": deployment.name,
        "uptime_secs": _uptime(deployment.submitted_at, now),
        "status": deployment.status.value,
        "sched_status": shortage if running < wanted else None,
        "owner": deployment.owner,
        "replication_count": 1,
    }


def topology_summary(deployment: Deployment, now: float) -> Any:
    return storm.TopologySummary(
        num_tasks=sum(len(each.tasks) for each in deployment.executors),
        num_executors=len(deployment.executors),
        num_workers=len(deployment.assignment.workers),
        **_common(deployment, now),
    )


def topology_info(deployment: Deployment, stats: TopologyStats, options: Any, now: float) -> Any:
    spouts = {each.id for each in deployment.topology.components if each.role == "spout"}
    assignment = deployment.assignment
    executors = [
        storm.ExecutorSummary(
            executor_info=storm.ExecutorInfo(executor.first, executor.last),
            component_id=executor.component,
            host=worker.slot.host,
            port=worker.slot.port,
            uptime_secs=_uptime(report.started_at, now) if report else 0,
            stats=_executor_stats(executor, executor.component in spouts, stats, now),
        )
        for worker, report in zip(assignment.workers, stats.reports(assignment), strict=True)
        for executor in worker.executors
    ]
    shown = _ERRORS_SHOWN.get(options and options.num_err_choice, ERRORS_KEPT)
    errors = {
        component.id: [
            storm.ErrorInfo(error.text, int(error.time), slot.host, slot.port)
            for error, slot in stats.errors(component.id)[:shown]
        ]
        for component in deployment.topology.components
    }
    executors.sort(key=lambda each: each.executor_info.task_start)
    return storm.TopologyInfo(
        executors=executors, errors=errors, component_debug={}, **_common(deployment, now)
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
