"""The command line, folder and first message of a worker's JVM."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterable
from math import ceil
from pathlib import Path
from time import time

from squall.cluster.host.files import private_dir
from squall.cluster.host.java.launch import DEPENDENCIES, JAR, TOPOLOGY, JavaRuntime
from squall.cluster.protocol.messages import WorkerSpec
from squall.cluster.settings.conf import drpc_part, layered
from squall.cluster.settings.keys import ClusterSettings, Conf, TopologySettings, parse
from squall.multilang.java.messages import Controls, Start
from squall.multilang.java.routes import task_setup
from squall.multilang.task import Task
from squall.stream.timing import SYSTEM, TICK_STREAM
from squall.worker.tasks import DAEMONS_OWN, topology_settings

# The protocol moves to descriptors 3 and 4, and whatever the JVM prints goes to stderr.
_REDIRECT = "/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"
# The serial collector takes far less memory. It is not chosen for a large or tuned heap.
_SMALL_HEAP = "-XX:+UseSerialGC", "-Xms64m", "-Xmn32m"
_TUNES_HEAP = re.compile(r"-Xm[xsn]|-XX:\+Use\w+GC$|-XX:\w*(RAM|Heap|New)\w*=")
_OWN_LOGGING = re.compile(r"-Dlog4j2?\.configurationFile=")
_LEAST_HEAP_MB = 768
_ALWAYS = "-XX:+ExitOnOutOfMemoryError", "-XX:-UsePerfData", "-XX:ErrorFile=artifacts/jvm-crash.txt"
_FOLDER = Path("jvm")  # in the slot's folder, where the worker runs
_TEMPORARY, _PIDS = _FOLDER / "tmp", _FOLDER / "pids"


def _words(option: str | tuple[str, ...] | None) -> list[str]:
    return option.split() if isinstance(option, str) else list(option or ())


def _paths(option: str | tuple[str, ...] | None) -> list[str]:
    return [option] if isinstance(option, str) else list(option or ())


def command(spec: WorkerSpec) -> list[str]:
    """The options and the class path are in the order in which Storm gives them."""
    settings, code = topology_settings(spec), Path(spec.resources_dir).parent
    runtime, java = JavaRuntime.load(code), spec.deployment.program.java
    assert java
    collector = settings.gc_options or settings.worker_gc_options
    heap_mb = settings.heap_mb or default_heap_mb(spec)
    options = [
        _filled_in(each, spec, heap_mb)
        for given in (settings.worker_jvm_options, settings.jvm_options, collector)
        for each in _words(given)
    ]
    ours = [f"-Xmx{heap_mb}m", *_ALWAYS]
    if heap_mb in range(128, 1025) and not any(map(_TUNES_HEAP.match, options)):
        ours += _SMALL_HEAP
    if not any(map(_OWN_LOGGING.match, options)):
        ours.append("-Dlog4j2.loggerContextFactory=squall.host.Logs")
    properties = {
        "java.io.tmpdir": _TEMPORARY.absolute(),
        "storm.id": spec.deployment.id,
        "worker.port": spec.slot.port,
        "workers.artifacts": Path(spec.log_dir).parents[1],
    }
    class_path = [
        *_paths(settings.class_path_beginning),
        *runtime.class_path,
        str(code / JAR),
        *(str(code / DEPENDENCIES / f"{digest}.jar") for digest in java.dependencies.values()),
        *_paths(settings.class_path),
    ]
    return [
        runtime.command,
        *ours,
        *(f"-D{name}={value}" for name, value in properties.items()),
        *options,
        *("-cp", os.pathsep.join(class_path), "squall.host.Host"),
    ]


def default_heap_mb(spec: WorkerSpec) -> int:
    """Storm gives a worker the sum of what its executors ask for, under any scheduler."""
    program, slots = spec.deployment.program, spec.deployment.slots
    placement = spec.deployment.assignment.workers[slots.index(spec.slot)]
    components = [program.topology.component(each.component) for each in placement.executors]
    confs = [
        layered(spec.cluster_conf, program.json_conf, e.json_conf) for e in components if e.java
    ]
    asked = sum(parse(TopologySettings, each).executor_heap_mb for each in confs)
    return max(_LEAST_HEAP_MB, ceil(asked))


def redirected(argv: list[str]) -> list[str]:
    return [*_REDIRECT, *argv]


def _filled_in(option: str, spec: WorkerSpec, heap_mb: int) -> str:
    port = spec.slot.port
    values = {"ID": port, "WORKER-PORT": port, "WORKER-ID": f"{spec.slot.supervisor}-{port}"}
    values |= {"TOPOLOGY-ID": spec.deployment.id, "HEAP-MEM": heap_mb}
    return re.sub(r"%([A-Z-]+)%", lambda found: str(values.get(found[1], found[0])), option)


def make_folder(spec: WorkerSpec) -> Path:
    """As on Storm, each JVM starts in a new folder, with links to its blobs, code and logs.

    A JVM that dies leaves its temporary files behind, so a crash loop would fill the disk.
    """
    shutil.rmtree(_FOLDER, ignore_errors=True)
    folder, resources = _FOLDER.absolute() / "work", Path(spec.resources_dir)
    for each in folder, _TEMPORARY, _PIDS:
        private_dir(each)
    blobs = [use.localname or key for key, use in (topology_settings(spec).blobs or {}).items()]
    links = {"resources": resources, "artifacts": Path(spec.log_dir)}
    for name, target in (links | {each: resources / each for each in blobs}).items():
        (folder / name).symlink_to(target)
    return folder


def controls(spec: WorkerSpec) -> Controls:
    own = spec.deployment.controls
    levels = {name: each.level for name, each in own.current_log_levels(time()).items()}
    return Controls(levels, own.credentials)


def start(spec: WorkerSpec, tasks: Iterable[Task], local: Collection[int]) -> Start:
    program, tasks = spec.deployment.program, list(tasks)
    fields = {
        each.id: {name: stream.fields for name, stream in each.streams.items()}
        for each in program.topology.components
    }
    return Start(
        topology_id=spec.deployment.id,
        topology_file=str(Path(spec.resources_dir).with_name(TOPOLOGY)),
        json_conf=json.dumps(_conf(spec)),
        components=tasks[0].components,
        fields=fields | {SYSTEM: {TICK_STREAM: ("rate_secs",)}},
        local=sorted(local),
        tasks=[task_setup(each, program.topology, local) for each in tasks],
        hostname=spec.slot.host,
        port=spec.slot.port,
        code_dir=spec.resources_dir,
        pid_dir=str(_PIDS.absolute()),
        is_checkpointed=tasks[0].checkpoints is not None,
        controls=controls(spec),
    )


def _conf(spec: WorkerSpec) -> Conf:
    """Adds the addresses that Storm's classes expect in their conf, in the form that they read."""
    conf = layered(spec.cluster_conf, spec.deployment.program.json_conf)
    conf = {key: value for key, value in conf.items() if key not in DAEMONS_OWN}
    if spec.drpc_servers and not parse(ClusterSettings, drpc_part(conf)).drpc_servers:
        conf["drpc.servers"] = [each.host for each in spec.drpc_servers]
        conf["drpc.invocations.port"] = spec.drpc_servers[0].port
    if servers := parse(ClusterSettings, layered(spec.cluster_conf)).zookeepers:
        conf["storm.zookeeper.port"] = port = servers[0][1]
        conf["storm.zookeeper.servers"] = [host for host, own in servers if own == port]
    return conf
