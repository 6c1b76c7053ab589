"""Keeps `squall run` away from a live topology's state and Kafka offsets.

By default a run gets state of its own, which is deleted at the end, and a suffix that makes each
Kafka consumer group its own too. `-c topology.state.url` switches both to the real ones.

State and offsets must move together. If a run committed a real group's offsets and then deleted its
state, the group's next reader would skip records that no state has counted. Such a run is refused.

Sinks are never redirected, so the run lists what they write to before it starts.
"""

import os
from typing import NamedTuple

from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf
from squall.connectors.destinations import Destination, destinations, may_keep_state
from squall.connectors.files.systems import local_path
from squall.projects.flux.reader import Definition
from squall.stream.errors import SquallError

_STATE_URL, _GROUP, _SUFFIX = "topology.state.url", "kafka.group.id", "kafka.group.suffix"


class Isolated(NamedTuple):
    """A topology that is ready for `squall run`."""

    definition: Definition
    writes_to: list[str]  # the real tables, topics and so on, which outlast the run


def isolate(definition: Definition, cluster_conf: Conf, overrides: Conf) -> Isolated:
    """`overrides` are the `-c` options. Each call gives new state and new groups."""
    suffix = f"trial-{os.urandom(4).hex()}"
    conf = dict(definition.conf)
    keeps_state = bool(overrides.get(_STATE_URL))
    if not keeps_state:
        conf |= {_STATE_URL: None, "topology.state.namespace": f"{definition.name}.{suffix}"}
        if not overrides.get(_GROUP):
            conf[_SUFFIX] = suffix
    found = destinations(definition.name, definition.topology, cluster_conf | conf)
    real = [each for each in found if not (each.group and each.group.endswith(suffix))]
    loses_state = any(  # a component's own conf may set the URL back to null
        may_keep_state(each)
        and not (keeps_state and parse_json_conf(each.json_conf).get(_STATE_URL, True))
        for each in definition.topology.components
    )
    for each in real:
        if each.group and loses_state:
            raise SquallError(_refusal(each))
    writes_to = list(
        dict.fromkeys(each.text + ("" if keeps_state else _repeats(each)) for each in real)
    )
    if any(each.java for each in definition.topology.components):
        writes_to.append("whatever its Java components do, including their Kafka groups and state")
    return Isolated(definition._replace(conf=conf), writes_to)


def _repeats(destination: Destination) -> str:
    """What to say if a run that starts afresh would add to the files of an earlier one."""
    folder = destination.folder and local_path(destination.folder)
    if not (folder and any(folder.glob(f"{destination.component.id}-*"))):
        return ""
    return (
        ", which has files of an earlier run. This run starts afresh, and writes its results again"
    )


def _refusal(offsets: Destination) -> str:
    has_own_suffix = _SUFFIX in parse_json_conf(offsets.component.json_conf)
    cause = f"the option group_suffix of {offsets.component}" if has_own_suffix else f"-c {_GROUP}"
    return (
        f"This run would commit the {offsets.text}, and then delete its state. "
        "The group's next reader would skip records that no state has counted.\n"
        f"To try the topology with a group of its own, leave out {cause}.\n"
        f"To use the real group, keep the state too: add -c {_STATE_URL}=URL, with the live "
        "topology's database or sqlite:////FOLDER/FILE."
    )
