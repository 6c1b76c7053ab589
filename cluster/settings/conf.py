"""A conf: Storm's map from keys to anything, which is passed on whole."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from squall.cluster.settings.keys import (
    ClusterSettings,
    Conf,
    SettingError,
    TopologySettings,
    parse,
)
from squall.stream.topology import Topology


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
    """The standard library's JSON, unlike orjson, leaves every foreign value as it is."""
    try:
        conf = json.loads(text or "null")
    except (ValueError, RecursionError) as error:
        raise SettingError(f"the conf is not valid JSON: {error}") from None
    if not isinstance(conf, dict | None):
        raise SettingError("the conf must be a JSON object")
    return conf or {}


def layered(*json_confs: str) -> Conf:
    """Each over the one before."""
    return {key: value for each in json_confs for key, value in parse_json_conf(each).items()}


def gathering(topology: Topology) -> list[str]:
    """The bolts that want to hear when they have seen all of a DRPC request."""
    components = topology.components
    return [
        each.id for each in components if parse(TopologySettings, layered(each.json_conf)).gathers
    ]


def drpc_part(conf: Conf) -> Conf:
    """As on Storm, a topology may name DRPC servers of its own."""
    return {key: value for key, value in conf.items() if key.startswith("drpc.")}
