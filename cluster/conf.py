"""A conf: Storm's map from keys to anything, which is passed on whole."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

import msgspec

from squall.cluster.access import access_for
from squall.cluster.settings import ClusterSettings, Conf, SettingError, TopologySettings, parse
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
    return conf | {key: str(path) for key, path in paths.items()}


def resolved(conf: Conf) -> Conf:
    """`conf` with this host's address and folders spelt out, for the processes that it starts."""
    host = access_for(parse(ClusterSettings, conf)).host
    return with_paths(conf) | {"storm.local.hostname": host}


def parse_json_conf(text: str | None) -> Conf:
    """The standard library's JSON, unlike orjson, leaves every foreign value as it is."""
    try:
        conf = json.loads(text or "null")
    except (ValueError, RecursionError) as error:
        raise SettingError(f"the conf is not valid JSON: {error}") from None
    if not isinstance(conf, dict | None):
        raise SettingError("the conf must be a JSON object")
    return conf or {}


_SECRET = r"passw(?:or)?d|passphrase|\bpass\b|_pass\b|\bpwd\b|secret|token|credential|auth\.payload"
_SECRET_KEY = re.compile(
    _SECRET + r"|(api|private|access|signing|encryption).?key|(?-i:_KEY)\b|jaas|authorization", re.I
)
# The password of a URL or the token that stands for its user, or what follows the likes of
# `password=` in a connection string.
_SECRET_INSIDE = re.compile(
    r"(://[^/:@\s]*:)\S{1,1000}(?=@)|(://)[^/:@\s]{1,1000}(?=@)|"
    rf"((?:{_SECRET})\s*=\s*)(?:\"[^\"]*\"|'[^']*'|[^&;\s]*)",
    re.I,
)
_MASK = "*****"


def redact(value: Any) -> Any:
    """A conf, or a part of one, as it may be shown to a client."""
    if isinstance(value, dict):
        return {
            key: _MASK if each and _SECRET_KEY.search(key) else redact(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return list(map(redact, value))
    return _SECRET_INSIDE.sub(rf"\1\2\3{_MASK}", value) if isinstance(value, str) else value


def shown_command(argv: tuple[str, ...]) -> str:
    """An option and the word after it are masked as a conf's key and its value are."""
    options = (each if each.startswith("-") and "=" not in each else "" for each in ("", *argv))
    return shlex.join(redact({key: word})[key] for key, word in zip(options, argv, strict=False))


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
