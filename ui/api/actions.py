"""The routes of Storm's REST API that change the cluster. The pages' buttons use them too."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from squall.thrift.idl import storm
from squall.ui.api.replies import Json
from squall.ui.api.rest import COMPONENT, TOPOLOGY, log_levels
from squall.ui.calls import Call, Count, Routes, parameters, parse_body

routes = Routes()


class _Wait(Struct):
    wait: Count


class _RebalanceOptions(Struct, rename="camel", forbid_unknown_fields=True):
    num_workers: Count | None = None
    executors: dict[str, Count] = {}
    tasks: dict[str, Count] = {}  # an addition: Storm cannot change task counts


class _Rebalance(Struct, rename="camel"):
    rebalance_options: _RebalanceOptions | None = None


class _Level(Struct):
    target_level: str | None  # None removes the logger's level
    timeout: Count | None = None


class _LogConfig(Struct, rename="camel"):
    named_logger_levels: dict[str, _Level]


class _Debug(Struct):
    action: Literal["enable", "disable"]
    percent: float
    component: str = ""


class _Profile(Struct):
    id: str
    action: Literal["dumpjstack", "dumpheap", "restartworker"]
    host: str
    port: Annotated[int, Meta(ge=1, le=65535)]


def _name(call: Call) -> str:
    name: str = call.thrift.getTopologySummary(call.request.path_params["id"]).name
    return name


def _done(call: Call, operation: str) -> Json:
    topology_id = call.request.path_params["id"]
    return {"topologyOperation": operation, "topologyId": topology_id, "status": "success"}


@routes.add("POST", f"{TOPOLOGY}/activate")
def activate(call: Call) -> Json:
    call.thrift.activate(_name(call))
    return _done(call, "activate")


@routes.add("POST", f"{TOPOLOGY}/deactivate")
def deactivate(call: Call) -> Json:
    call.thrift.deactivate(_name(call))
    return _done(call, "deactivate")


@routes.add("POST", f"{TOPOLOGY}/kill/{{wait}}")
def kill(call: Call) -> Json:
    options = storm.KillOptions(parameters(call.request, _Wait).wait)
    call.thrift.killTopologyWithOpts(_name(call), options)
    return _done(call, "kill")


@routes.add("POST", f"{TOPOLOGY}/rebalance/{{wait}}")
def rebalance(call: Call) -> Json:
    wait = parameters(call.request, _Wait).wait
    wanted = parse_body(call.body, _Rebalance).rebalance_options or _RebalanceOptions()
    options = storm.RebalanceOptions(wait, wanted.num_workers, wanted.executors)
    call.thrift.rebalanceTasks(_name(call), options, wanted.tasks)
    return _done(call, "rebalance")


@routes.add("POST", f"{TOPOLOGY}/logconfig")
def set_log_config(call: Call) -> Json:
    action, topology_id = storm.LogLevelAction, call.request.path_params["id"]
    levels = {
        logger: storm.LogLevel(
            action.UPDATE if each.target_level else action.REMOVE, each.target_level, each.timeout
        )
        for logger, each in parse_body(call.body, _LogConfig).named_logger_levels.items()
    }
    call.thrift.setLogConfig(topology_id, storm.LogConfig(levels))
    return log_levels(call, topology_id)


@routes.add("POST", *(f"{each}/debug/{{action}}/{{percent}}" for each in (TOPOLOGY, COMPONENT)))
def debug(call: Call) -> Json:
    asked = parameters(call.request, _Debug)
    call.thrift.debug(_name(call), asked.component, asked.action == "enable", asked.percent)
    return _done(call, f"debug/{asked.action}")


# Storm takes these by GET, which lets any link restart a worker. Squall requires POST.
@routes.add("POST", f"{TOPOLOGY}/profiling/{{action}}/{{host}}:{{port}}")
def profile(call: Call) -> Json:
    asked, actions = parameters(call.request, _Profile), storm.ProfileAction
    dumps = {"dumpjstack": actions.JSTACK_DUMP, "dumpheap": actions.JMAP_DUMP}
    action = dumps.get(asked.action, actions.JVM_RESTART)
    request = storm.ProfileRequest(storm.NodeInfo(asked.host, [asked.port]), action)
    call.thrift.setWorkerProfiler(asked.id, request)
    return {"status": "ok", "id": f"{asked.host}:{asked.port}"}
