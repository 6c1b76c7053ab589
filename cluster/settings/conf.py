"""Helpers for a conf: Storm's map of settings. Keys that Squall does not know are kept."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from squall.checkpoints.plan import Plan, is_checkpointed
from squall.cluster.settings.keys import (
    ClusterSettings,
    Conf,
    SettingError,
    TopologySettings,
    parse,
)
from squall.stream.coordination import coordinated
from squall.stream.resizing import restarting
from squall.stream.topology import Topology

VARIABLE_PREFIX = "SQUALL_CONF_"


def variable_for(key: str) -> str:
    """The environment variable that gives the setting."""
    return VARIABLE_PREFIX + key.upper().replace(".", "_")


def with_defaults(conf: Mapping[str, Any]) -> Conf:
    """`conf` as components and clients expect to see it, with every setting present."""
    return {
        **msgspec.to_builtins(ClusterSettings()),
        **msgspec.to_builtins(TopologySettings()),
        **conf,
    }


def with_paths(conf: Conf) -> Conf:
    settings = parse(ClusterSettings, conf)
    paths = {"storm.local.dir": settings.local_path, "storm.log.dir": settings.log_path}
    tls = {"squall.tls.dir": settings.tls_path} if settings.tls_path else {}
    return conf | {key: str(path) for key, path in (paths | tls).items()}


def parse_json_conf(text: str | None) -> Conf:
    """Parse with the standard library, because orjson would alter some of a user's values."""
    try:
        conf = json.loads(text or "null")
    except (ValueError, RecursionError) as error:
        raise SettingError(f"the conf is not valid JSON: {error}") from None
    if not isinstance(conf, dict | None):
        raise SettingError("the conf must be a JSON object")
    return conf or {}


def layered(*json_confs: str) -> Conf:
    """Merge JSON confs. A later one overrides an earlier one."""
    return {key: value for each in json_confs for key, value in parse_json_conf(each).items()}


def gathering(topology: Topology) -> list[str]:
    """The ids of the bolts that ask to be told when they have seen all of a DRPC request."""
    components = topology.components
    return [
        each.id for each in components if parse(TopologySettings, layered(each.json_conf)).gathers
    ]


def restarting_in(topology: Topology, resized: Collection[str]) -> set[str]:
    """The components whose tasks restart when those get a new number of tasks."""
    return restarting(topology, resized, coordinated(topology, gathering(topology)))


def drpc_part(conf: Conf) -> Conf:
    """The `drpc.*` keys. As on Storm, a topology may name DRPC servers of its own."""
    return {key: value for key, value in conf.items() if key.startswith("drpc.")}


def checkpoint_plan(
    topology: Topology, components: Mapping[int, str], settings: TopologySettings
) -> Plan | None:
    """None for a topology that keeps Storm's semantics."""
    if not is_checkpointed(topology, settings.checkpoints or settings.until_done):
        return None
    return Plan(
        topology,
        components,
        stall_secs=settings.message_timeout,
        interval_secs=settings.checkpoint_secs,
        max_dead_letters=settings.max_dead_letters,
        max_unacked_bytes=settings.max_unacked_bytes,
        until_done=settings.until_done,
        keep_open=settings.keep_open,
    )
