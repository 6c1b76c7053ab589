"""The first message to a child: its conf, and its place in the topology."""

import json
from collections.abc import Mapping
from typing import Any

from squall.cluster.settings.keys import Conf
from squall.multilang.shell.framing import END
from squall.stream.topology import Component, Grouping, Input, Topology

# DRPC's field names. pystorm makes a named tuple of a bolt's input fields, and would die of these.
_AS_IDENTIFIERS = {"return-info": "return_info", "return": "return_"}


def handshake(
    topology: Topology, components: Mapping[int, str], task: int, conf: Conf, pid_dir: str
) -> bytes:
    context = _context(topology, topology.component(components[task]))
    context |= {"taskid": task, "task->component": components}
    return json.dumps({"conf": conf, "context": context, "pidDir": pid_dir}).encode() + END


def _context(topology: Topology, component: Component) -> dict[str, Any]:
    targets: dict[str, dict[str, Any]] = {}
    for bolt, subscription in topology.subscribers(component.id):
        targets.setdefault(subscription.stream, {})[bolt.id] = _grouping(subscription)
    groupings: dict[str, dict[str, Any]] = {}
    fields: dict[str, dict[str, Any]] = {}
    for subscription in component.inputs:
        source = topology.component(subscription.component)
        groupings.setdefault(source.id, {})[subscription.stream] = _grouping(subscription)
        fields.setdefault(source.id, {})[subscription.stream] = [
            _AS_IDENTIFIERS.get(name, name) for name in source.streams[subscription.stream].fields
        ]
    return {
        "componentid": component.id,
        "streams": list(component.streams),
        "stream->outputfields": {name: each.fields for name, each in component.streams.items()},
        "stream->target->grouping": targets,
        "source->stream->grouping": groupings,
        "source->stream->fields": fields,
    }


def _grouping(subscription: Input) -> dict[str, Any]:
    if subscription.grouping in (Grouping.FIELDS, Grouping.GLOBAL):
        return {"type": "FIELDS", "fields": subscription.fields}
    if subscription.grouping in (Grouping.PARTIAL_KEY, Grouping.CUSTOM):
        return {"type": "CUSTOM_SERIALIZED"}
    return {"type": subscription.grouping}
