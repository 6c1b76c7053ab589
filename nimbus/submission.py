"""Checks a submitted topology, and works out its tasks and executors."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from squall.cluster.host.archive import confined
from squall.cluster.settings.conf import drpc_part, gathering, parse_json_conf
from squall.cluster.settings.keys import (
    SERIALIZERS,
    ClusterSettings,
    Conf,
    SettingError,
    TopologySettings,
    check_json,
    parse,
)
from squall.cluster.settings.resources import requested_in
from squall.cluster.store.records import JavaProgram, Program
from squall.nimbus import java
from squall.nimbus.subclasses import Subclasses
from squall.stream.coordination import coordinated
from squall.stream.errors import InvalidTopologyError, SquallError
from squall.stream.layout import Executor, lay_out
from squall.stream.topology import PYTHON_COMMAND, Component, Topology
from squall.stream.validation import validate
from squall.thrift.topology import from_thrift

MOST_TASKS = 10_000  # each is a process; root ids have room for 65,535
MOST_COMPONENTS = 1000  # some checks take quadratic time
_NAME = re.compile(r"[^/.:\\]+")


def is_valid_name(name: str | None) -> bool:
    return bool(name and _NAME.fullmatch(name))


def check_name(name: str) -> None:
    if not is_valid_name(name):
        raise InvalidTopologyError(
            f"Topology name '{name}' is not valid. It must not be empty, or hold any of / . : \\"
        )


def topology_conf(cluster_conf: Conf, json_conf: str | None) -> Conf:
    """The submitted conf, merged over the `topology.*` keys of Nimbus's own conf."""
    defaults = {key: value for key, value in cluster_conf.items() if key.startswith("topology.")}
    try:
        conf = defaults | parse_json_conf(json_conf)
        check_json(conf)
        parse(ClusterSettings, drpc_part(conf))
        requested_in(conf)
        if parse(TopologySettings, conf).gathers:
            raise SettingError("topology.drpc.gather is set, which belongs in a bolt's own conf")
    except SettingError as error:
        raise InvalidTopologyError(f"In the topology's conf, {error}") from None
    # Java clients always add a secret for a ZooKeeper that our workers never talk to.
    return {k: v for k, v in conf.items() if not k.startswith("storm.zookeeper.topology.auth.")}


def labels(topology_id: str, name: str, owner: str) -> Conf:
    """The conf keys that Nimbus sets for each topology."""
    return {"storm.id": topology_id, "topology.name": name, "topology.submitter.user": owner}


def examine(thrift_topology: Any, conf: Conf, jar: Path | None) -> Program:
    """The program for a submission, without the digests of its files. It changes nothing."""
    with Subclasses(jar, conf) as subclasses:
        topology = from_thrift(
            thrift_topology, subclasses.has_logic, partial(_has_java_serializer, conf)
        )
    program = program_of(topology, conf, code="")
    if not _has_java(topology):
        return program
    java.check_version(topology, thrift_topology.storm_version)
    jars = [*(thrift_topology.dependency_jars or ()), *(thrift_topology.dependency_artifacts or ())]
    own = JavaProgram(thrift_topology.storm_version, dependencies=dict.fromkeys(jars, ""))
    return replace(program, java=own)


def _has_java_serializer(conf: Conf, component: Component) -> bool:
    """Whether it speaks a form of multilang that only the user's own Java class can read."""
    with suppress(SquallError):  # `_task_count` says what is wrong with its conf
        settings = parse(TopologySettings, conf | parse_json_conf(component.json_conf))
        return component.is_shell and not settings.serializer.endswith(SERIALIZERS)
    return False


def _has_java(topology: Topology) -> bool:
    return any(each.in_jvm for each in topology.components)


def system_tasks(topology: Topology, conf: Conf) -> dict[str, int]:
    """The components that only take up task ids."""
    return java.system_tasks(conf) if _has_java(topology) else {}


def program_of(topology: Topology, conf: Conf, code: str) -> Program:
    return Program(
        code=code,
        topology=topology,
        executors=_executors(topology, conf),
        json_conf=json.dumps(
            java.with_kryo_merged(topology, conf) if _has_java(topology) else conf
        ),
        workers_wanted=parse(TopologySettings, conf).workers,
    )


def _executors(topology: Topology, conf: Conf) -> tuple[Executor, ...]:
    if (count := len(topology.components)) > MOST_COMPONENTS:
        raise InvalidTopologyError(
            f"The topology has {count:,} components, and may have {MOST_COMPONENTS:,}"
        )
    validate(topology)
    tasks = {each.id: _task_count(each, conf) for each in topology.components}
    if sum(tasks.values()) > MOST_TASKS:
        largest = max(topology.components, key=lambda each: tasks[each.id])
        raise InvalidTopologyError(
            f"{largest} has {tasks[largest.id]:,} tasks, and a topology may have {MOST_TASKS:,}"
        )
    coordinated(topology, gathering(topology))
    for each in topology.components:
        if not each.stock and each.argv[0] == PYTHON_COMMAND:
            # Imported only when a topology has Python components.
            from squall.connectors import catalog

            catalog.check(each, topology, conf | parse_json_conf(each.json_conf))
    spouts = [each for each in topology.components if each.role == "spout"]
    if not any(tasks[each.id] for each in spouts):
        raise InvalidTopologyError(f"{spouts[0]} has no tasks, so nothing would ever run")
    reserved = system_tasks(topology, conf)
    if sum(reserved.values()) > MOST_TASKS:
        raise InvalidTopologyError(f"A topology may have {MOST_TASKS:,} ackers and event loggers")
    return lay_out(tasks | reserved, {each.id: each.parallelism for each in topology.components})


def _task_count(component: Component, conf: Conf) -> int:
    try:
        own = parse_json_conf(component.json_conf)
        check_json(own)
        requested_in(own)
        settings = parse(TopologySettings, conf | own)
    except SettingError as error:
        raise InvalidTopologyError(f"In the conf of {component}, {error}") from None
    if _has_java_serializer(conf, component):  # only a submit or update can move it to the JVM
        raise InvalidTopologyError(
            f"{component} needs the serializer {settings.serializer}, "
            "and without a JVM Squall speaks only JSON and MessagePack"
        )
    if settings.autoscale_min > (settings.autoscale_max or settings.autoscale_min):
        raise InvalidTopologyError(
            f"In the conf of {component}, topology.autoscale.min.tasks is "
            f"{settings.autoscale_min}, which is above max.tasks, {settings.autoscale_max}"
        )
    tasks = component.parallelism if settings.tasks is None else settings.tasks
    if component.parallelism < 0 or (tasks and not component.parallelism):
        raise InvalidTopologyError(
            f"{component} has parallelism {component.parallelism}: "
            "the number of executors must be greater than 0"
        )
    return min(tasks, settings.max_tasks or tasks)


def _blob_names(program: Program) -> dict[str, PurePosixPath]:
    uses = program.settings.blobs or {}
    return {key: confined(use.localname or key) for key, use in uses.items()}


def check_blobs(program: Program, existing: Collection[str]) -> None:
    if program.java and (missing := [k for k, d in program.java.dependencies.items() if not d]):
        raise InvalidTopologyError(f"The topology depends on {missing[0]}, which is not a blob")
    names = _blob_names(program)
    for key, name in names.items():
        if key not in existing:
            raise InvalidTopologyError(f"topology.blobstore.map names {key}, which is not a blob")
        if len(name.parts) != 1 or list(names.values()).count(name) > 1:
            raise InvalidTopologyError(
                f"The blob {key} needs a plain file name of its own, not {name}"
            )


def check_files(program: Program, resources: Collection[PurePosixPath]) -> None:
    """Check that relative commands such as ./split are in the code or in a blob.

    Other commands depend on the worker's host, so Nimbus cannot check them.
    """
    blobs = {name.parts[:1] for name in _blob_names(program).values()}
    if clashes := blobs & {path.parts[:1] for path in resources if path.parts}:
        raise InvalidTopologyError(f"{min(clashes)[0]} is the name of a blob, and also in the code")
    for component in [each for each in program.topology.components if not each.stock]:
        command = component.argv[0]
        path = PurePosixPath(command)
        inside = "/" in command and not path.is_absolute() and ".." not in path.parts
        if inside and path not in resources and path.parts[:1] not in blobs:
            raise InvalidTopologyError(
                f"{component} runs {command}, which is not under resources/ in the uploaded code"
            )
