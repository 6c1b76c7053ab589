"""Builds a task, and all that it needs to run, from the worker's spec."""

import json
import os
import re
import sys
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from squall.checkpoints.agent import Agent
from squall.checkpoints.plan import Plan
from squall.cluster.host.files import environment_link, file_name, private_dir
from squall.cluster.host.state_location import (
    STATE_VARIABLE,
    StateLocation,
    state_location_in,
    storage_setup,
)
from squall.cluster.protocol.messages import WorkerSpec
from squall.cluster.settings.conf import drpc_part, gathering, layered, variable_for, with_defaults
from squall.cluster.settings.keys import ClusterSettings, Conf, TopologySettings, parse
from squall.cluster.store.records import Endpoint
from squall.multilang.batched.messages import DIALECT, DIALECT_VARIABLE
from squall.multilang.batched.session import setup_for
from squall.multilang.shell.handshake import handshake
from squall.multilang.task import Task
from squall.stream.coordination import coordinated, part_of
from squall.stream.counters import Counters
from squall.stream.exchange import Exchange
from squall.stream.router import Router
from squall.stream.stock import DRPC_SPOUT, RETURN_RESULTS
from squall.stream.topology import PYTHON_COMMAND, Component, Topology
from squall.worker.child.driver import Launch
from squall.worker.child.runner import Runner
from squall.worker.journal import LogFile, TaskJournal
from squall.worker.loop import Loop
from squall.worker.stock.catalog import CATALOG
from squall.worker.stock.drpc_servers import Servers
from squall.worker.stock.runner import StockRunner
from squall.worker.storage import StorageProcess

DAEMONS_OWN = "storm.zookeeper.auth.payload", "ui.token", "drpc.http.token"
_CREDENTIALS = Path("credentials.json")  # in the slot's folder, where the worker runs
_TASK_LOG = re.compile(r".+-(\d+)\.log(\.\d+)?")
_OLD_LOGS_KEPT = 200


def _component_conf(spec: WorkerSpec, component: Component) -> Conf:
    conf = layered(spec.cluster_conf, spec.deployment.program.json_conf, component.json_conf)
    return with_defaults(conf) | dict.fromkeys(DAEMONS_OWN)


def largest_tuple(spec: WorkerSpec) -> int:
    confs = [_component_conf(spec, each) for each in spec.deployment.program.topology.components]
    return max(parse(TopologySettings, conf).max_tuple_bytes for conf in confs)


def drpc_servers(spec: WorkerSpec) -> set[Endpoint]:
    """The DRPC servers that this topology's tasks talk to."""
    program = spec.deployment.program
    if not any(each.stock in (DRPC_SPOUT, RETURN_RESULTS) for each in program.topology.components):
        return set()
    settings = parse(ClusterSettings, drpc_part(layered(spec.cluster_conf, program.json_conf)))
    named = {Endpoint(host, settings.drpc_invocations_port) for host in settings.drpc_servers}
    return named or set(spec.drpc_servers)


def write_credentials(credentials: dict[str, str]) -> None:
    draft = _CREDENTIALS.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(json.dumps(credentials))
    draft.replace(_CREDENTIALS)


def remove_old_logs(spec: WorkerSpec, tasks: Collection[int]) -> None:
    """Each change of a task count starts new logs, so only the latest of the others are kept."""
    with suppress(OSError):
        found = ((_TASK_LOG.fullmatch(each.name), each) for each in Path(spec.log_dir).iterdir())
        others = [path for name, path in found if name and int(name[1]) not in tasks]
        for path in sorted(others, key=lambda each: each.stat().st_mtime)[:-_OLD_LOGS_KEPT]:
            path.unlink()


def new_task(
    spec: WorkerSpec,
    task_id: int,
    components: dict[int, str],
    exchange: Exchange,
    agent: Agent | None,
    counters: Counters,
) -> tuple[Task, TaskJournal]:
    topology = spec.deployment.program.topology
    component = topology.component(components[task_id])
    conf = _component_conf(spec, component)
    settings = parse(TopologySettings, conf)
    log = LogFile(Path(spec.log_dir, f"{file_name(component.id)}-{task_id}.log"))
    journal = TaskJournal(log, component.id, settings, Path(spec.resources_dir))
    journal.file.scrubber.learn([conf, component.argv])
    if component.stock == DRPC_SPOUT:  # it passes any bolt's exceptions on to callers
        journal.file.scrubber.learn([[layered(e.json_conf), e.argv] for e in topology.components])
    router = Router(task_id, component, settings.max_tuple_bytes, counters, journal.warn)
    part = part_of(component.id, topology, coordinated(topology, gathering(topology)), components)
    checkpoints = agent.add_task(task_id, journal, settings.max_pending) if agent else None
    task = Task(
        task_id,
        components,
        settings,
        exchange,
        router,
        counters,
        journal,
        part,
        checkpoints=checkpoints,
    )
    return task, journal


def new_runner(
    spec: WorkerSpec, task: Task, journal: TaskJournal, loop: Loop, servers: Servers
) -> Runner | StockRunner:
    """For a task that is not Java."""
    component = spec.deployment.program.topology.component(task.components[task.id])
    if component.stock:
        return StockRunner(CATALOG[component.stock](task, component, servers), journal)
    return Runner(task, launch_of(spec, task), journal, loop)


def launch_of(spec: WorkerSpec, task: Task) -> Launch:
    topology, task_id, components = spec.deployment.program.topology, task.id, task.components
    component = topology.component(components[task_id])
    conf, settings, part = _component_conf(spec, component), task.settings, task.part
    pid_dir = private_dir(Path("pids").absolute())
    # Gathering looks into each tuple, which a batch would hide.
    offer = {
        DIALECT_VARIABLE: "" if part else DIALECT,
        STATE_VARIABLE: msgspec.json.encode(_state_location(spec)).decode(),
    }
    built = _python_environment(spec)
    wire_reason = "it takes part in gathering DRPC requests" if part else None
    wire_reason = wire_reason or _reason_for_wire(component, topology, settings)
    offers_native = not (wire_reason or component.argv[0] == PYTHON_COMMAND)
    if component.argv[0] == PYTHON_COMMAND and not built:
        # This very Squall, whatever other may be on the PATH.
        python = sys.executable, "-P", "-m", "squall.runtime.python"
        component = replace(component, argv=(*python, *component.argv[1:]))
    return Launch(
        component=component,
        cwd=spec.resources_dir,
        environment=_environment(settings, built, offer),
        handshake=handshake(topology, components, task_id, conf, str(pid_dir)),
        pid_dir=pid_dir,
        setup=setup_for(task, topology),
        offers_native=offers_native,
        wire_reason=wire_reason,
    )


def _reason_for_wire(
    component: Component, topology: Topology, settings: TopologySettings
) -> str | None:
    """The native path costs more for each batch, and a DRPC function's batches are tiny."""
    if settings.native is not None:
        return None if settings.native else "topology.multilang.native is false"
    senders = {topology.component(each.component).stock for each in component.inputs}
    receivers = {bolt.stock for bolt, _ in topology.subscribers(component.id)}
    if senders == {DRPC_SPOUT} and RETURN_RESULTS in receivers:
        return "it answers single DRPC requests, which is quicker on the wire"
    return None


def topology_settings(spec: WorkerSpec) -> TopologySettings:
    return parse(TopologySettings, layered(spec.cluster_conf, spec.deployment.program.json_conf))


def new_storage(spec: WorkerSpec, plan: Plan, loop: Loop, agent: Agent) -> StorageProcess:
    """Start storage in the topology's environment, since only that may have the database driver."""
    deployment, built = spec.deployment, _python_environment(spec)
    confs = {each.id: _component_conf(spec, each) for each in plan.topology.components}
    conf = layered(spec.cluster_conf, deployment.program.json_conf)
    setup = storage_setup(plan, conf, confs, _state_location(spec), deployment.name, deployment.id)
    python = str(built / "bin/python") if built else sys.executable
    environment = _environment(topology_settings(spec), built, {})
    argv = python, "-P", "-m", "squall.state.checkpoints"
    return StorageProcess(argv, spec.resources_dir, environment, setup, loop, agent.on_storage)


def jvm_environment(spec: WorkerSpec) -> dict[str, str]:
    """The shell components that the JVM starts inherit it."""
    return _environment(topology_settings(spec), _python_environment(spec), {})


def _state_location(spec: WorkerSpec) -> StateLocation:
    """Use only the cluster's conf, because a submitter's could name any folder."""
    generation = int(spec.deployment.submitted_at * 1000), spec.deployment.revision
    return state_location_in(parse(ClusterSettings, layered(spec.cluster_conf)), generation)


def _python_environment(spec: WorkerSpec) -> Path | None:
    requirements = spec.deployment.program.settings.requirements
    if not requirements:
        return None
    return environment_link(Path(spec.resources_dir), requirements).resolve()


def _environment(
    settings: TopologySettings, python: Path | None, offer: dict[str, str]
) -> dict[str, str]:
    # Programs installed beside Squall, such as streamparse_run, are found as a last resort.
    path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    added = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in (settings.environment or {}).items()
    }
    ours = {"PATH": path, "SQUALL_CREDENTIALS_FILE": str(_CREDENTIALS.absolute())}
    if settings.library_path:
        libraries = [settings.library_path, os.environ.get("LD_LIBRARY_PATH")]
        ours["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    withheld = set(map(variable_for, DAEMONS_OWN))
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    environment, own = {**inherited, **ours, **offer, **added}, settings.own_environment or {}
    first = str(python / "bin") if python else None
    path = os.pathsep.join(filter(None, [first, environment["PATH"], own.get("PATH")]))
    return environment | own | {"PATH": path}
