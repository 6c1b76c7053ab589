"""The HTML pages. The server renders each one whole, and `refresh.js` fetches it again."""

from contextlib import suppress
from typing import Any

import jinja2
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

import squall
from squall.cluster.host.log_query import LogQuery
from squall.cluster.host.processes import LOG_LEVELS
from squall.cluster.protocol.questions import (
    AbsentSupervisor,
    AskAbsent,
    ComponentState,
    TopologyState,
)
from squall.stream.errors import SquallError
from squall.ui import findings, formats, links, paths
from squall.ui.api import replies, rest
from squall.ui.calls import Call, Routes, parameters, with_nimbus
from squall.ui.client import NotFoundError
from squall.ui.pages import charts, graph, progress, rows, tables
from squall.ui.pages.live import TapQuery

routes = Routes()
_ENDED_SHOWN = 20
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("squall.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(
    version=squall.__version__,
    log_levels=list(LOG_LEVELS),
    show=formats,
    links=links,
    rows=rows,
    paths=paths,
    progress=progress,
    diagnosis=findings,
    layout=graph,
    plot_area=charts,
    tables=tables,
    column=tables.Column,
)


class _Subject(Struct):
    id: str
    topology_id: str = ""


def render(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    text = _TEMPLATES.get_template(f"{name}.html").render(request=request, **values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status)


async def ended_page(request: Request) -> Response | None:
    """The page to show in place of an error, if the request is about a topology that has ended."""
    query = request.query_params
    if topology := query.get("topology_id") or query.get("topology") or query.get("id"):
        with suppress(SquallError):
            if ended := await with_nimbus(request, lambda nimbus: nimbus.ended(topology)):
                return render(request, "ended", 410, topology=topology, outcome=ended.outcome)
    return None


def _unless_ended(call: Call, topology: str) -> TopologyState | None:
    """None if it has ended. One that Nimbus has never had is not found."""
    with suppress(NotFoundError):
        return call.nimbus.topology(topology)
    call.nimbus.ended(topology)
    return None


def _absent(call: Call) -> dict[str, AbsentSupervisor]:
    """Storm's calls list a supervisor until it times out, but the pages tell at once."""
    return {each.id: each for each in call.nimbus.ask(AskAbsent(), list[AbsentSupervisor])}


def _charts(
    call: Call, state: TopologyState, component: ComponentState | None, view: rest.View
) -> list[charts.Chart]:
    seconds = float("inf" if view.window == replies.ALL_TIME else view.window)
    points = call.nimbus.history(state.id, component.id if component else None, seconds)
    role = component.role if component else None
    return charts.charts(role, points, (component or state).figures, state.now)


def _component(state: TopologyState, name: str) -> ComponentState:
    for each in state.components:
        if each.id == name:
            return each
    raise NotFoundError(f"{state.name} has no component {name}")


@routes.add("GET", "/", "/index.html")
def cluster_page(call: Call) -> Response:
    info, topologies = call.thrift.getClusterInfo(), call.nimbus.cluster().topologies
    absent = _absent(call)
    info.supervisors = [each for each in info.supervisors if each.supervisor_id not in absent]
    running = {each.id for each in topologies}
    ended = [each for each in rest.history(call)["topo-history"] if each not in running]
    return render(
        call.request,
        "cluster",
        summary=replies.cluster_summary(info),
        topologies=topologies,
        ended=ended[:_ENDED_SHOWN],
        supervisors=[replies.supervisor(each, "/") for each in info.supervisors],
        absent=list(absent.values()),
        nimbuses=[replies.nimbus(each, "/") | {"log": "Log"} for each in info.nimbuses],
        owners=rest.owners(call)["owners"],
        conf=rest.configuration(call),
    )


@routes.add("GET", "/supervisor.html")
def supervisor_page(call: Call) -> Response:
    reply, query, absent = rest.supervisor(call), call.request.query_params, _absent(call)
    present = [each for each in reply["supervisors"] if each["id"] not in absent]
    key = "id" if query.get("id") else "host"
    gone = [each for each in absent.values() if getattr(each, key) == query[key]]
    if not (present or gone):
        raise NotFoundError("No such supervisor is running. This page shows it once it joins.")
    return render(call.request, "supervisor", **reply | {"supervisors": present, "absent": gone})


@routes.add("GET", "/topology.html")
def topology_page(call: Call) -> Response:
    state = call.nimbus.topology(parameters(call.request, _Subject).id)
    view = parameters(call.request, rest.View)
    return render(
        call.request,
        "topology",
        state=state,
        view=view,
        reply=rest.topology_reply(call, state.id, view),
        charts=_charts(call, state, None, view),
        levels=rest.log_levels(call, state.id)["namedLoggerLevels"],
    )


@routes.add("GET", "/component.html")
def component_page(call: Call) -> Response:
    subject, view = parameters(call.request, _Subject), parameters(call.request, rest.View)
    state = call.nimbus.topology(subject.topology_id)
    component = _component(state, subject.id)
    return render(
        call.request,
        "component",
        state=state,
        component=component,
        view=view,
        reply=rest.component_reply(call, state.id, component.id, view),
        charts=_charts(call, state, component, view),
    )


@routes.add("GET", "/scaling.html")
def scaling_page(call: Call) -> Response:
    state = call.nimbus.topology(parameters(call.request, _Subject).id)
    return render(call.request, "scaling", state=state, scaling=call.nimbus.scaling(state.id))


@routes.add("GET", "/logs.html")
def logs_page(call: Call) -> Response:
    query = parameters(call.request, LogQuery)
    if not (query.daemon or query.topology):
        raise SquallError("Name the topology or the daemon whose logs to show")
    state = None if query.daemon else _unless_ended(call, query.topology)
    return render(call.request, "logs", query=query, state=state)


@routes.add("GET", "/tap.html")
def tap_page(call: Call) -> Response:
    query = parameters(call.request, TapQuery)
    state, name = _unless_ended(call, query.topology), query.component
    component = _component(state, name) if state and name is not None else None
    return render(call.request, "tap", query=query, state=state, component=component)


@routes.add("GET", "/drpc.html")
def drpc_page(call: Call) -> Response:
    return render(call.request, "drpc", cluster=call.nimbus.cluster())
