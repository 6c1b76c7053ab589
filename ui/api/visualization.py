"""The routes of Storm's REST API from which a client can draw a topology."""

import re
from typing import Any

from squall.stream.topology import Grouping, Input
from squall.ui import links
from squall.ui.api.replies import Json
from squall.ui.api.rest import TOPOLOGY, View
from squall.ui.calls import Call, Routes, parameters

routes = Routes()
_BOXES_IN_A_ROW = 4
# The members of Thrift's Grouping that have other names. Storm's global grouping has no fields.
_GROUPINGS = {
    Grouping.GLOBAL: "fields",
    Grouping.PARTIAL_KEY: "custom_serialized",
    Grouping.CUSTOM: "custom_serialized",
}


def _sanitized(stream: str) -> str:
    """The name as Storm makes it fit for an HTML id."""
    return re.sub(r"[^A-Za-z_:.-]", "_", stream if re.match("[A-Za-z]", stream) else f"_s{stream}")


def _input(given: Input) -> Json:
    return {
        ":component": given.component,
        ":stream": given.stream,
        ":sani-stream": _sanitized(given.stream),
        ":grouping": _GROUPINGS.get(given.grouping, given.grouping.lower()),
    }


def _executor(summary: Any) -> Json:
    return {
        ":host": summary.host,
        ":port": summary.port,
        ":uptime_secs": summary.uptime_secs,
        ":transferred": {
            window: {_sanitized(stream): count for stream, count in counts.items()}
            for window, counts in summary.stats.transferred.items()
        },
    }


@routes.add("GET", f"{TOPOLOGY}/visualization")
def visualization(call: Call) -> Json:
    state = call.nimbus.topology(call.request.path_params["id"])
    view = parameters(call.request, View)
    page = call.thrift.getTopologyPageInfo(state.id, view.window, view.sys)
    by_id = page.id_to_spout_agg_stats | page.id_to_bolt_agg_stats
    executors = call.thrift.getTopologyInfo(state.id).executors
    reply = {}
    for each in (each for each in state.components if each.id in by_id):
        stats = by_id[each.id]
        spout, bolt = stats.specific_stats.spout, stats.specific_stats.bolt
        reply[each.id] = {
            ":type": each.role,
            ":capacity": bolt.capacity if bolt else 0,
            ":latency": bolt.process_latency_ms if bolt else spout.complete_latency_ms,
            ":transferred": stats.common_stats.transferred,
            ":stats": [_executor(one) for one in executors if one.component_id == each.id],
            ":link": links.component(state.id, each.id),
            ":inputs": [_input(edge.input) for edge in each.edges],
        }
    return reply


@routes.add("GET", f"{TOPOLOGY}/visualization-init")
def streams(call: Call) -> Json:
    components = call.nimbus.topology(call.request.path_params["id"]).components
    boxes = [
        {"stream": name, "sani-stream": _sanitized(name), "checked": not name.startswith("__")}
        for name in sorted({edge.input.stream for each in components for edge in each.edges})
    ]
    starts = range(0, len(boxes), _BOXES_IN_A_ROW)
    return {"visualizationTable": [boxes[start : start + _BOXES_IN_A_ROW] for start in starts]}
