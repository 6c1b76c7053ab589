"""A conf: Storm's map from keys to anything, which is passed on whole."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from squall.cluster.access import access_for
from squall.cluster.settings import ClusterSettings, Conf, SettingError, TopologySettings, parse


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


_SECRET_KEY = re.compile(r"passw(or)?d|secret|token|credential|auth\.payload|api.?key", re.I)


_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/@\s]+@")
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
    return _URL_PASSWORD.sub(rf"\1{_MASK}@", value) if isinstance(value, str) else value


def layered(*json_confs: str) -> Conf:
    """Each over the one before."""
    return {key: value for each in json_confs for key, value in parse_json_conf(each).items()}
