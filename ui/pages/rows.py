"""The rows of the pages' tables: REST replies, combined with live figures and links."""

import json
from collections.abc import Iterable

from msgspec.structs import asdict

from squall.cluster.protocol.questions import (
    AbsentSupervisor,
    ComponentState,
    Figures,
    Scaling,
    TopologyState,
)
from squall.ui import findings, formats, links
from squall.ui.api.replies import Json
from squall.ui.paths import path_of


def _live(figures: Figures) -> Json:
    row = {f"live_{key}": value for key, value in asdict(figures).items()}
    return row | {"failing": "error" if figures.failed else ""}


def _finding_link(state: TopologyState, found: list[findings.Finding]) -> str:
    """The page of the only problem, or else the topology's, which lists them all."""
    first = found[0]
    if len(found) == 1 and first.link:
        return first.link
    if len(first.components) == 1 and all(each.components == first.components for each in found):
        return links.component(state.id, first.components[0])
    return links.topology(state.id)


def topologies(states: Iterable[TopologyState]) -> list[Json]:
    def row(state: TopologyState) -> Json:
        found = findings.findings(state)
        more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
        return _live(state.figures) | {
            "name": state.name,
            "link": links.topology(state.id),
            "status": state.status.title(),
            "state": f"state {state.status.lower()}",
            "finding": found[0].title + more if found else "",
            "finding_link": _finding_link(state, found) if found else None,
            "level": f"wraps {found[0].level}" if found else "",
            "rank": -[None, "warning", "error"].index(found[0].level if found else None),
            "owner": state.owner,
            "uptime": state.uptime,
            "workers": state.workers,
            "executors": sum(each.executors for each in state.components),
            "tasks": sum(len(each.tasks) for each in state.components),
        }

    return sorted(map(row, states), key=lambda each: (each["rank"], each["name"]))


def components(state: TopologyState, reply: Json, role: str) -> list[Json]:
    counted = {each[f"{role}Id"]: each for each in reply[f"{role}s"]}
    return [
        counted.get(each.id, {})
        | {"id": each.id, "link": links.component(state.id, each.id), "restarts": each.restarts}
        for each in state.components
        if each.role == role
    ]


def tasks(topology_id: str, component: ComponentState) -> list[Json]:
    return [
        _live(task.figures)
        | {
            "id": task.id,
            "worker": task.slot and str(task.slot),
            "worker_link": task.slot and links.supervisor(task.slot.supervisor),
            "status": "Not running"
            if not task.running
            else "Stalled"
            if task.stalled
            else "Running",
            "state": "state active" if task.running and not task.stalled else "state killed",
            "path": path_of(component, task),
            "queued": task.queued,
            "restarts": task.restarts,
            "log": "Log",
            "log_link": links.logs(topology=topology_id, task=task.id),
        }
        for task in component.tasks
    ]


def scaled_bolts(state: TopologyState, scaling: Scaling) -> list[Json]:
    busy = {each.id: each.figures.busy for each in state.components}
    return [
        {
            "id": each.component,
            "link": links.component(state.id, each.component),
            "limits": "{} to {} tasks".format(*each.limits) if each.limits else "Off",
            "busy": busy.get(each.component),
            "tasks": each.tasks,
            "advised": each.advice and each.advice.after,
            "cause": each.advice and each.advice.cause,
            "reason": each.advice and each.advice.reason,
        }
        for each in scaling.bolts
    ]


def decisions(scaling: Scaling) -> list[Json]:
    return [asdict(each) for each in reversed(scaling.decisions)]


def own_metrics(component: ComponentState) -> list[Json]:
    return [
        {"name": name, "task": task.id, "value": value}
        for task in component.tasks
        for name, value in task.metrics.items()
    ]


def workers(replies: Iterable[Json]) -> list[Json]:
    """Build the rows for REST replies about workers or about executors."""
    return [
        each
        | {
            "worker": f"{each['host']}:{each['port']}",
            "worker_link": "supervisorId" in each and links.supervisor(each["supervisorId"]),
            "topology_link": "topologyId" in each and links.topology(each["topologyId"]),
            "components": ", ".join(
                f"{name} \N{MULTIPLICATION SIGN}{count}"
                for name, count in each.get("componentNumTasks", {}).items()
            ),
            "reserved": resources(each, "assigned") if "assignedCpu" in each else "",
            "log": "Log",
        }
        for each in replies
    ]


def supervisors(replies: Iterable[Json], absent: Iterable[AbsentSupervisor]) -> list[Json]:
    present = [
        each
        | {"log": "Log", "status": host_status(each)}
        | {"state": "state" if each["blacklisted"] else "state active"}
        for each in replies
    ]
    gone = [
        {"id": each.id, "host": each.host, "state": "state killed"}
        | {"status": f"{'Silent' if each.is_connected else 'Gone'} for {formats.uptime(each.secs)}"}
        for each in absent
    ]
    return [each | {"link": links.supervisor(each["id"])} for each in [*present, *gone]]


def host_status(reply: Json) -> str:
    if not reply["blacklisted"]:
        return "Active"
    return "Draining" if reply["slotsUsed"] else "Drained"


def resources(reply: Json, prefix: str) -> str:
    """What a topology, worker or executor has `requested` or been `assigned`. Empty for nothing."""
    memory = reply[f"{prefix}MemOnHeap"] + reply[f"{prefix}MemOffHeap"]
    parts = [
        reply[f"{prefix}Cpu"] and f"{formats.rate(reply[f'{prefix}Cpu'])}% CPU",
        memory and f"{formats.rate(memory)} MB",
        reply.get(f"{prefix}GenericResources"),
    ]
    return ", ".join(filter(None, parts))


def functions(states: Iterable[TopologyState]) -> list[Json]:
    return [
        _live(each.figures)
        | {
            "function": each.function,
            "link": links.component(state.id, each.id),
            "topology": state.name,
            "topology_link": links.topology(state.id),
            "status": state.status.title(),
            "state": f"state {state.status.lower()}",
            "acked": each.total("acked"),
            "failed": each.total("failed"),
        }
        for state in states
        for each in state.components
        if each.function is not None
    ]


def settings(conf: Json) -> list[tuple[str, str]]:
    return [(key, json.dumps(conf[key], ensure_ascii=False)) for key in sorted(conf)]
