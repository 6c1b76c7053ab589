"""Converts Nimbus's Thrift structs to the JSON of Storm's REST API, with the same keys."""

import json
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

import squall
from squall.cluster.settings.keys import TopologySettings
from squall.thrift.idl import STORM_VERSION, storm
from squall.ui.api import resources
from squall.ui.formats import uptime

Json = dict[str, Any]
ALL_TIME = ":all-time"
SHOWS_RESOURCES = {"schedulerDisplayResource": True}
_NO_LINKS = {"user": None, "bugtracker-url": None, "central-log-url": None}


def _uptime(seconds: int) -> Json:
    return {"uptime": uptime(seconds), "uptimeSeconds": seconds}


def _encoded(name: str) -> str:
    return quote(name, safe="")


def _decimals(value: float | None) -> str:
    return f"{value or 0:.3f}"


def window_name(window: str) -> str:
    return "All time" if window == ALL_TIME else uptime(int(window))


def _windows(names: Any) -> list[Json]:
    """Sort the shortest window first, because monitoring tools read the first one."""
    ordered = sorted(names, key=lambda each: float("inf" if each == ALL_TIME else each))
    return [{"window": each, "windowPretty": window_name(each)} for each in ordered]


def _worker_log(base: str, topology_id: str, host: str, port: int) -> str:
    query = urlencode({"file": f"{topology_id}/{port}/worker.log", "host": host})
    return f"{base}api/v1/log?{query}"


def _daemon_log(base: str, daemon: str, host: str) -> str:
    return f"{base}api/v1/daemonlog?{urlencode({'file': f'{daemon}.log', 'host': host})}"


def cluster_summary(cluster: Any) -> Json:
    slots = sum(each.num_workers for each in cluster.supervisors)
    used = sum(each.num_used_workers for each in cluster.supervisors)
    unknown = dict.fromkeys(("branch", "date", "revision", "srcChecksum"), "unknown")
    return {
        "stormVersion": STORM_VERSION,
        "stormVersionInfo": unknown | {"version": STORM_VERSION},
        "squallVersion": squall.__version__,
        "nimbusUptime": uptime(cluster.nimbus_uptime_secs),
        "supervisors": len(cluster.supervisors),
        "topologies": len(cluster.topologies),
        "slotsTotal": slots,
        "slotsUsed": used,
        "slotsFree": slots - used,
        "executorsTotal": sum(each.num_executors for each in cluster.topologies),
        "tasksTotal": sum(each.num_tasks for each in cluster.topologies),
        **resources.of_cluster(cluster.supervisors),
        **SHOWS_RESOURCES,
        **_NO_LINKS,
    }


def nimbus(summary: Any, base: str) -> Json:
    return {
        "host": summary.host,
        "port": summary.port,
        "status": "Leader" if summary.isLeader else "Not a Leader",
        "version": summary.version,
        "nimbusUpTime": uptime(summary.uptime_secs),
        "nimbusUpTimeSeconds": summary.uptime_secs,
        "nimbusLogLink": _daemon_log(base, "nimbus", summary.host),
    }


def supervisor(summary: Any, base: str) -> Json:
    return {
        "id": summary.supervisor_id,
        "host": summary.host,
        "version": summary.version,
        "slotsTotal": summary.num_workers,
        "slotsUsed": summary.num_used_workers,
        "slotsFree": summary.num_workers - summary.num_used_workers,
        "blacklisted": summary.blacklisted,
        "squallVersion": summary.squall_version,
        "logLink": _daemon_log(base, "supervisor", summary.host),
        **_uptime(summary.uptime_secs),
        **resources.of_supervisor(summary),
    }


def owner(summary: Any) -> Json:
    return {
        "owner": summary.owner,
        "totalTopologies": summary.total_topologies,
        "totalExecutors": summary.total_executors,
        "totalWorkers": summary.total_workers,
        "totalTasks": summary.total_tasks,
        **resources.of_owner(summary),
    }


def _checkpoints(summary: Any) -> Json:
    return {
        "namespace": summary.state_namespace,
        "last": summary.checkpoint,
        "lastSeconds": summary.checkpoint_secs,
        "deadLetters": summary.dead_letters,
        "openWindows": summary.open_windows,
        "done": summary.done,
        "total": summary.total,
        "problem": summary.problem,
    }


def topology_summary(summary: Any) -> Json:
    """`summary` is Thrift's TopologySummary or TopologyPageInfo."""
    return {
        "id": summary.id,
        "encodedId": _encoded(summary.id),
        "name": summary.name,
        "owner": summary.owner,
        "status": summary.status,
        "tasksTotal": summary.num_tasks,
        "workersTotal": summary.num_workers,
        "executorsTotal": summary.num_executors,
        "replicationCount": summary.replication_count,
        "schedulerInfo": summary.sched_status,
        "stormVersion": summary.storm_version,
        "topologyVersion": summary.topology_version,
        "guarantee": summary.guarantee,
        "weakenedBy": summary.weakened_by,
        "checkpoints": summary.checkpoints and _checkpoints(summary.checkpoints),
        **_uptime(summary.uptime_secs),
        **resources.of_topology(summary),
    }


def worker(summary: Any, base: str) -> Json:
    return {
        "supervisorId": summary.supervisor_id,
        "host": summary.host,
        "port": summary.port,
        "topologyId": summary.topology_id,
        "topologyName": summary.topology_name,
        "owner": summary.owner,
        "executorsTotal": summary.num_executors,
        "componentNumTasks": summary.component_to_num_tasks,
        "workerLogLink": _worker_log(base, summary.topology_id, summary.host, summary.port),
        **_uptime(summary.uptime_secs),
        **resources.of_worker(summary),
    }


def _stats(stats: Any) -> Json:
    common, specific = stats.common_stats, stats.specific_stats
    counts = {key: getattr(common, key) for key in ("emitted", "transferred", "acked", "failed")}
    if specific.spout:
        return counts | {"completeLatency": _decimals(specific.spout.complete_latency_ms)}
    return counts | {
        "executed": specific.bolt.executed,
        "capacity": _decimals(specific.bolt.capacity),
        "executeLatency": _decimals(specific.bolt.execute_latency_ms),
        "processLatency": _decimals(specific.bolt.process_latency_ms),
    }


def _without(stats: Json, *keys: str) -> Json:
    return {key: value for key, value in stats.items() if key not in keys}


def _error(error: Any, topology_id: str, base: str, now: float) -> Json:
    """Return the keys that describe an error. Their values are empty if `error` is None."""
    link = error and _worker_log(base, topology_id, error.host, error.port)
    return {
        "errorHost": error.host if error else "",
        "errorPort": error and error.port,
        "errorTime": error and error.error_time_secs,
        "errorLapsedSecs": error and max(0, int(now) - error.error_time_secs),
        "errorWorkerLogLink": link or "",
    }


def _view_keys(page: Any, window: str) -> Json:
    debug = page.debug_options or storm.DebugOptions(False, 10.0)
    return {
        "window": window,
        "windowHint": window_name(window),
        "debug": debug.enable,
        "samplingPct": debug.samplingpct,
        **SHOWS_RESOURCES,
        **_NO_LINKS,
    }


def topology(page: Any, window: str, base: str, now: float) -> Json:
    def components(role: str, by_id: Json) -> list[Json]:
        return [
            {
                f"{role}Id": name,
                f"encoded{role.title()}Id": _encoded(name),
                "executors": stats.common_stats.num_executors,
                "tasks": stats.common_stats.num_tasks,
                "lastError": stats.last_error.error if stats.last_error else "",
                **_stats(stats),
                **_error(stats.last_error, page.id, base, now),
                **resources.of_executor(stats.common_stats.resources_map, "GenericResourcesComp"),
            }
            for name, stats in by_id.items()
        ]

    def totals(window: str) -> Json:
        stats = page.topology_stats
        latency = stats.window_to_complete_latencies_ms[window]
        names = "emitted", "transferred", "acked", "failed"
        counts = {name: getattr(stats, f"window_to_{name}")[window] for name in names}
        return counts | {"completeLatency": _decimals(latency)}

    conf = _with_defaults(json.loads(page.topology_conf))
    windows = _windows(page.topology_stats.window_to_emitted)
    return {
        **topology_summary(page),
        **_view_keys(page, window),
        **resources.of_topology_page(page),
        "msgTimeout": conf["topology.message.timeout.secs"],
        "configuration": conf,
        "topologyStats": [each | totals(each["window"]) for each in windows],
        "spouts": components("spout", page.id_to_spout_agg_stats),
        "bolts": components("bolt", page.id_to_bolt_agg_stats),
        "workers": [worker(each, base) for each in page.workers],
        "visualizationTable": [],
    }


def _with_defaults(conf: Json) -> Json:
    defaults: Json = msgspec.to_builtins(TopologySettings())
    return defaults | conf


def _executor(stats: Any, topology_id: str, base: str) -> Json:
    summary = stats.exec_summary
    name = f"[{summary.executor_info.task_start}-{summary.executor_info.task_end}]"
    return {
        "id": name,
        "encodedId": _encoded(name),
        "host": summary.host,
        "port": summary.port,
        "workerLogLink": _worker_log(base, topology_id, summary.host, summary.port),
        **_uptime(summary.uptime_secs),
        **_stats(stats.stats),
    }


def component(page: Any, window: str, base: str, now: float) -> Json:
    by_window = [
        each | _stats(page.window_to_stats[each["window"]])
        for each in _windows(page.window_to_stats)
    ]
    outputs = [{"stream": name} | _stats(each) for name, each in page.sid_to_output_stats.items()]
    if page.component_type == storm.ComponentType.SPOUT:
        last = {"lastError": page.errors[0].error if page.errors else ""}
        own = {
            "componentType": "spout",
            # The one latency that Storm sends as a number.
            "spoutSummary": [
                each | last | {"completeLatency": float(each["completeLatency"])}
                for each in by_window
            ],
            "outputStats": outputs,
        }
    else:
        own = {
            "componentType": "bolt",
            "boltStats": by_window,
            "inputStats": [
                {
                    "component": source.componentId,
                    "encodedComponentId": _encoded(source.componentId),
                    "stream": source.streamId,
                    **_without(_stats(stats), "emitted", "transferred", "capacity"),
                }
                for source, stats in page.gsid_to_input_stats.items()
            ],
            "outputStats": [
                {key: each[key] for key in ("stream", "emitted", "transferred")} for each in outputs
            ],
        }
    return own | {
        "id": page.component_id,
        "encodedId": _encoded(page.component_id),
        "name": page.topology_name,
        "topologyId": page.topology_id,
        "encodedTopologyId": _encoded(page.topology_id),
        "topologyStatus": page.topology_status,
        "executors": page.num_executors,
        "tasks": page.num_tasks,
        "executorStats": [_executor(each, page.topology_id, base) for each in page.exec_stats],
        "componentErrors": [
            {"error": each.error} | _error(each, page.topology_id, base, now)
            for each in page.errors
        ],
        "profilingAndDebuggingCapable": True,
        "profileActionEnabled": False,
        "profilerActive": [],
        **_view_keys(page, window),
        **resources.of_executor(page.resources_map, "GenericResources"),
    }


def stream_metrics(reply: Json) -> Json:
    """Regroup a component's reply by stream, in the format of Storm 1.2 that monitors parse."""
    names = {
        "complete": "completeLatency",
        "process": "processLatency",
        "executed": "executeLatency",
    }
    keys = {f"{name}_ms_avg": key for name, key in names.items()}
    keys |= {key: key for key in ("emitted", "transferred", "acked", "failed", "executed")}
    metrics: Json = {"id": reply["id"]}
    for stream in [*reply["outputStats"], *reply.get("inputStats", [])]:
        source = {"component_id": stream["component"]} if "component" in stream else {}
        for name, key in keys.items():
            if key in stream:
                entry = source | {"stream_id": stream["stream"], "value": stream[key]}
                metrics.setdefault(name, []).append(entry)
    return metrics
