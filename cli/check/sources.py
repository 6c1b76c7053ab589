"""What would be submitted: by a project, by a jar's main class, or for what runs on a Storm.

Each function yields candidates. A candidate's archive exists until the next one is asked for.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from thriftpy2.thrift import TException

from squall.cli.app import nimbus_for
from squall.cli.config import Options
from squall.cli.jar import submissions_of
from squall.cli.submit import load_checked
from squall.cli.terminal import warn
from squall.cluster.platform import path_of, private_file
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf, TopologySettings
from squall.projects.java.client import Main
from squall.projects.project import Choices, find_project
from squall.stream.errors import SquallError
from squall.thrift.client import LOST
from squall.thrift.idl import storm


class Candidate(NamedTuple):
    name: str
    conf: Conf
    topology: Any  # Thrift's StormTopology
    archive: Path | None


def of_project(options: Options, choices: Choices) -> Iterator[Candidate]:
    project = find_project(choices, options.overrides)
    definition = load_checked(project, options.overrides)
    with project.packaged(options.for_client()) as archive:
        yield Candidate(definition.name, definition.conf, definition.as_thrift, path_of(archive))


def of_main(options: Options, main: Main) -> Iterator[Candidate]:
    for each in submissions_of(options, main):
        yield Candidate(each.name, each.conf, each.topology, main.jar)


def on_nimbus(options: Options, address: str, names: list[str]) -> Iterator[Candidate]:
    """Those of the named topologies, or of all. Only calls that read are made."""
    there = {"nimbus.seeds": [address], "nimbus.host": None}
    with nimbus_for(replace(options, overrides=options.overrides | there)) as nimbus:
        running = {each.name: each.id for each in nimbus.getClusterInfo().topologies}
        if unknown := [name for name in names if name not in running]:
            raise SquallError(f"{unknown[0]} is not alive")
        cluster_conf = parse_json_conf(nimbus.getNimbusConf())
        for name in names or sorted(running):
            try:
                conf = _own(parse_json_conf(nimbus.getTopologyConf(running[name])), cluster_conf)
                topology = nimbus.getUserTopology(running[name])
            except storm.NotAliveException:
                continue  # it has been killed meanwhile
            with private_file() as file:
                jar = _downloaded(nimbus, f"{running[name]}-stormjar.jar", file)
                if not jar:
                    warn(f"Nimbus keeps the jar of {name} back, so shell subclasses count as Java")
                yield Candidate(name, conf | options.overrides, topology, jar)


def _own(conf: Conf, cluster_conf: Conf) -> Conf:
    """Storm stores a topology's conf with all of the cluster's. Keep only what matters of that."""
    added = cluster_conf | {"topology.users": [None]}  # the submitter, who has no name
    return {
        key: value
        for key, value in conf.items()
        if value != added.get(key)
        or (key.startswith("topology.") and key in TopologySettings.__struct_encode_fields__)
    }


def _downloaded(nimbus: Any, key: str, file: IO[bytes]) -> Path | None:
    try:
        session = nimbus.beginBlobDownload(key).session
    except LOST:
        raise
    except TException:
        return None
    while chunk := nimbus.downloadBlobChunk(session):
        file.write(chunk)
    file.flush()
    return path_of(file)
