"""Builds a command's conf from a file, then environment variables, and then each `-c key=value`.

Only one file is read: `storm.yaml`, or that of `--config`. Clients look in `~/.storm` first, and
daemons look in the cluster's conf folder first. `dev` and `run` ignore the keys that would join
them to a real cluster, unless the user gave them with `--config` or `-c`.
"""

import argparse
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from squall.cli.terminal import warn
from squall.cli.variables import SETTINGS, read_variables
from squall.cluster.settings.keys import (
    Conf,
    SettingError,
    check_json,
    parse,
)
from squall.cluster.settings.unused_keys import ASKING_FOR_TLS, near_misses, refuse_downgrade
from squall.projects.yaml_file import parse_yaml, read_mapping
from squall.stream.errors import SquallError

# The keys, or prefixes of keys, that tie a process to one particular cluster.
_CLUSTER_KEYS = (
    "storm.zookeeper.",
    "storm.local.dir",
    "storm.local.hostname",
    "storm.log.dir",
    "squall.trusted.networks",
    "squall.tls.dir",
    *ASKING_FOR_TLS,
    "supervisor.enable",
    "nimbus.seeds",
    "nimbus.host",
    "drpc.servers",
    "topology.state.",
)


@dataclass(frozen=True)
class Options:
    """The `-c` and `--config` options of a command line, and the confs that follow from them."""

    overrides: Conf
    file: str | None
    _project_conf: Conf = field(default_factory=dict)
    _files: dict[Path, Conf] = field(default_factory=dict)

    def with_project_cluster(self, cluster: Conf) -> "Options":
        """Use the cluster that a project names, unless the command line names one."""
        is_named = self.file or self.overrides.keys() & {"nimbus.seeds", "nimbus.host"}
        return self if is_named else replace(self, _project_conf=cluster)

    def for_client(self) -> Conf:
        found = self._read(_client_folders()) | self._variables()
        return _checked(found | self._project_conf | self.overrides)

    def for_daemon(self) -> Conf:
        return _checked(self._read_for_daemon() | self._variables() | self.overrides)

    def for_certificates(self) -> Conf:
        """Skip the check of TLS settings, because the certificates may not exist yet."""
        return self._read_for_daemon() | self._variables() | self.overrides

    def for_private_cluster(self) -> Conf:
        """The conf for `dev` and `run`, which must not join a real cluster by accident."""
        conf = self._read_for_daemon()
        conf = conf if self.file else _without_cluster(conf)
        return _checked(conf | _without_cluster(self._variables()) | self.overrides)

    def _variables(self) -> Conf:
        conf: Conf = {}
        for name, setting in read_variables(os.environ):
            check_conf({k: each for k, each in setting.items() if k not in self.overrides}, name)
            conf |= setting
        return conf

    def _read_for_daemon(self) -> Conf:
        return self._read([*_cluster_folders(), Path("~/.storm").expanduser()])

    def _read(self, folders: list[Path]) -> Conf:
        if self.file is None:
            candidates = [folder / "storm.yaml" for folder in folders]
        else:
            candidates = [folder / self.file for folder in [Path(), *folders]]
        path = next((each for each in candidates if each.exists()), None)
        if path is None:
            if self.file is not None:
                raise SquallError(f"--config {self.file}: no such file")
            return {}
        if path not in self._files:  # cached, so that no warning is printed twice
            conf = self._files[path] = read_mapping(path)
            check_conf({k: each for k, each in conf.items() if k not in self.overrides}, str(path))
        return self._files[path]


def _without_cluster(conf: Conf) -> Conf:
    return {key: each for key, each in conf.items() if not key.startswith(_CLUSTER_KEYS)}


def _checked(conf: Conf) -> Conf:
    refuse_downgrade(conf)
    return conf


def client_conf_folder() -> Path | None:
    """The folder that Storm puts on a client's class path."""
    return next((each for each in _client_folders() if (each / "storm.yaml").is_file()), None)


def _client_folders() -> list[Path]:
    return [Path("~/.storm").expanduser(), *_cluster_folders()]


def _cluster_folders() -> list[Path]:
    if folder := os.environ.get("STORM_CONF_DIR"):
        return [Path(folder)]
    home = os.environ.get("STORM_HOME")
    return [Path(home, "conf")] if home else []


def check_conf(conf: Mapping[str, object], source: str) -> None:
    """Refuse an invalid value, and warn about a key that looks like a typo."""
    for warning in near_misses(conf):
        warn(f"{source}: {warning}")
    try:
        check_json(conf)
        for kind in SETTINGS:
            parse(kind, conf)
    except SettingError as error:
        raise SettingError(f"{source}: {error}") from None


def extract_options(arguments: list[str]) -> tuple[Options, list[str]]:
    """Take `-c` and `--config` from anywhere on the line, and return the rest."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", action="append", default=[])
    parser.add_argument("--config")
    try:
        found, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise SquallError(str(error)) from None
    overrides = {}
    for option in found.c:
        key, equals, value = option.partition("=")
        if not equals or not key.strip():
            raise SquallError(f"-c {option}: expected key=value")
        overrides[key.strip()] = parse_yaml(value, f"-c {key}")
    check_conf(overrides, "-c")
    return Options(overrides, found.config), rest
