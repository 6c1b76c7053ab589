"""The read-only routes of Storm's REST API."""

import json
import time
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from squall.ui.api import replies
from squall.ui.api.lag import lag_reply
from squall.ui.api.replies import ALL_TIME, SHOWS_RESOURCES, Json
from squall.ui.api.scaling import scaling_reply
from squall.ui.calls import Call, Routes, parameters

routes = Routes()
TOPOLOGY = "/topology/{id}"
# A component's id may contain a slash, so routes that extend this path must be registered first.
COMPONENT = f"{TOPOLOGY}/component/{{component:path}}"


_WINDOWS = f"a number of seconds, or {ALL_TIME}"


class View(Struct):
    """The query parameters that choose a time window, and whether system streams count."""

    window: Annotated[str, Meta(pattern=r"\A(:all-time|[0-9]{1,10})\Z", description=_WINDOWS)] = (
        ALL_TIME
    )
    sys: bool = False


def topology_reply(call: Call, topology_id: str, view: View) -> Json:
    page = call.thrift.getTopologyPageInfo(topology_id, view.window, view.sys)
    return replies.topology(page, view.window, call.base_url, time.time())


def component_reply(call: Call, topology_id: str, component: str, view: View) -> Json:
    page = call.thrift.getComponentPageInfo(topology_id, component, view.window, view.sys)
    return replies.component(page, view.window, call.base_url, time.time())


def _log_viewer(call: Call) -> Json:
    """Point clients at the UI itself, which serves every host's logs."""
    url = call.request.url
    port = url.port or (443 if url.scheme == "https" else 80)
    return {"logviewerPort": port, "logviewerScheme": url.scheme} | SHOWS_RESOURCES


@routes.add("GET", "/cluster/configuration")
def configuration(call: Call) -> Any:
    return json.loads(call.thrift.getNimbusConf())


@routes.add("GET", "/cluster/summary")
def cluster_summary(call: Call) -> Json:
    return replies.cluster_summary(call.thrift.getClusterInfo())


@routes.add("GET", "/nimbus/summary")
def nimbus_summary(call: Call) -> Json:
    nimbuses = call.thrift.getClusterInfo().nimbuses
    return {"nimbuses": [replies.nimbus(each, call.base_url) for each in nimbuses]}


@routes.add("GET", "/supervisor/summary")
def supervisor_summary(call: Call) -> Json:
    supervisors = call.thrift.getClusterInfo().supervisors
    shown = [replies.supervisor(each, call.base_url) for each in supervisors]
    return {"supervisors": shown} | _log_viewer(call)


@routes.add("GET", "/supervisor")
def supervisor(call: Call) -> Json:
    query = call.request.query_params
    if not (query.get("id") or query.get("host")):
        raise HTTPException(400, "Give a supervisor's id or its host")
    page = call.thrift.getSupervisorPageInfo(query.get("id"), query.get("host"), False)
    return _log_viewer(call) | {
        "supervisors": [replies.supervisor(s, call.base_url) for s in page.supervisor_summaries],
        "workers": [replies.worker(each, call.base_url) for each in page.worker_summaries],
    }


@routes.add("GET", "/history/summary")
def history(call: Call) -> Json:
    return {"topo-history": call.thrift.getTopologyHistory("").topo_ids}


@routes.add("GET", "/owner-resources")
def owners(call: Call) -> Json:
    summaries = call.thrift.getOwnerResourceSummaries(None)
    return {"owners": list(map(replies.owner, summaries))} | SHOWS_RESOURCES


@routes.add("GET", "/owner-resources/{owner}")
def owner(call: Call) -> Json:
    [summary] = call.thrift.getOwnerResourceSummaries(call.request.path_params["owner"])
    own = [each for each in topology_summary(call)["topologies"] if each["owner"] == summary.owner]
    return replies.owner(summary) | {"topologies": own} | SHOWS_RESOURCES


@routes.add("GET", "/topology/summary")
def topology_summary(call: Call) -> Json:
    topologies = list(map(replies.topology_summary, call.thrift.getTopologySummaries()))
    return {"topologies": topologies} | SHOWS_RESOURCES


@routes.add("GET", TOPOLOGY)
def topology(call: Call) -> Json:
    return topology_reply(call, call.request.path_params["id"], parameters(call.request, View))


@routes.add("GET", "/topology-workers/{id}")
def topology_workers(call: Call) -> Json:
    workers = topology(call)["workers"]
    addresses = [{"host": each["host"], "port": each["port"]} for each in workers]
    return {"hostPortList": addresses} | _log_viewer(call)


@routes.add("GET", f"{TOPOLOGY}/lag")
def topology_lag(call: Call) -> Json:
    return lag_reply(call.nimbus.topology(call.request.path_params["id"]))


@routes.add("GET", f"{TOPOLOGY}/scaling")
def topology_scaling(call: Call) -> Json:
    return scaling_reply(call.nimbus.scaling(call.request.path_params["id"]))


@routes.add("GET", f"{TOPOLOGY}/metrics")
def topology_metrics(call: Call) -> Json:
    page, view = topology(call), parameters(call.request, View)
    by_role = {
        f"{role}s": [
            replies.stream_metrics(component_reply(call, page["id"], each[f"{role}Id"], view))
            for each in page[f"{role}s"]
        ]
        for role in ("spout", "bolt")
    }
    return by_role | {key: page[key] for key in ("id", "name", "window", "windowHint")}


@routes.add("GET", f"{TOPOLOGY}/logconfig")
def log_config(call: Call) -> Json:
    return log_levels(call, call.request.path_params["id"])


def log_levels(call: Call, topology_id: str) -> Json:
    levels = {
        logger: {
            "target_level": each.target_log_level,
            "reset_level": each.reset_log_level,
            "timeout": each.reset_log_level_timeout_secs,
            "timeout_epoch": each.reset_log_level_timeout_epoch or 0,
        }
        for logger, each in call.thrift.getLogConfig(topology_id).named_logger_level.items()
    }
    return {"namedLoggerLevels": levels}


@routes.add("GET", COMPONENT)
def component(call: Call) -> Json:
    path = call.request.path_params
    reply = component_reply(call, path["id"], path["component"], parameters(call.request, View))
    components = call.nimbus.topology(reply["topologyId"]).components
    tasks = [task for each in components if each.id == reply["id"] for task in each.tasks]
    paths = [{"task": t.id, "path": t.path[0], "reason": t.path[1]} for t in tasks if t.path]
    return reply | {"taskPaths": paths}
