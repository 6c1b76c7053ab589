"""Every setting that Squall acts on: its key, type, default and meaning, in one place.

A conf is parsed once into one of these typed objects. A null stands for the default.
"""

import json
import os
from collections.abc import Mapping
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from squall.checkpoints.layout import StateChanges
from squall.checkpoints.plan import ENABLE_KEY
from squall.cluster.settings.masking import redact
from squall.stream.errors import SquallError

Conf = dict[str, Any]

LOOPBACK = "127.0.0.1"
JSON_SERIALIZER = "org.apache.storm.multilang.JsonSerializer"
MSGPACK_SERIALIZERS = ".MessagePackSerializer", ".MsgpackSerializer"  # in any package
SERIALIZERS = ".JsonSerializer", *MSGPACK_SERIALIZERS

_MOST = 2**31 - 1  # that Thrift can carry
Bytes = Annotated[int, Meta(gt=0, le=2**60)]
Count = Annotated[int, Meta(ge=0, le=_MOST)]
Positive = Annotated[int, Meta(gt=0, le=_MOST)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Token = Annotated[str, Meta(pattern=r"^\s*[!-~]{16,}\s*$")]  # long enough not to be guessed
Words = str | tuple[str, ...] | None


class SettingError(SquallError):
    pass


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "squall"


def _endpoint(text: str, default_port: int) -> tuple[str, int]:
    host, _, port = text.strip().partition(":")
    if not host or (port and not (port.isdecimal() and int(port) < 1 << 16)):
        raise SettingError(f'"{text}" is not a host name or IPv4 address, with an optional :port')
    return host, int(port or default_port)


class BlobUse(Struct, frozen=True, rename="camel"):
    localname: str | None = None
    uncompress: bool = False
    worker_restart: bool = False


class ClusterSettings(Struct, frozen=True, kw_only=True):
    local_dir: Annotated[
        str | None,
        "Folder for the store, code and worker files. Unset: `~/.local/state/squall/cluster`.",
    ] = field(name="storm.local.dir", default=None)
    log_dir: Annotated[str | None, "Folder for logs. Unset: `logs` in `storm.local.dir`."] = field(
        name="storm.log.dir", default=None
    )
    hostname: Annotated[
        str | None,
        "The address that other hosts reach this one by. Unset: the first name in its certificate, "
        "or its address in a trusted network, or loopback.",
    ] = field(name="storm.local.hostname", default=None)
    trusted_networks: Annotated[
        tuple[str, ...], "IPv4 networks or addresses that may connect, besides loopback."
    ] = field(name="squall.trusted.networks", default=())
    tls_dir: Annotated[
        str | None, "Turns [TLS](security.md#tls) on: the folder of this host's or client's files."
    ] = field(name="squall.tls.dir", default=None)
    max_connections: Annotated[Positive, "Most connections to one port of a daemon."] = field(
        name="squall.max.connections", default=20_000
    )
    idle_secs: Annotated[
        Seconds, "A Thrift connection with no call under way is closed after this long."
    ] = field(name="squall.idle.timeout.secs", default=7 * 86_400)
    stall_secs: Annotated[
        Seconds, "One that stops within a handshake or a request is closed after this long."
    ] = field(name="squall.stall.timeout.secs", default=30)
    zookeeper_servers: Annotated[
        tuple[str, ...], "Hosts, each with an optional `:port`. Unset: the embedded store."
    ] = field(name="storm.zookeeper.servers", default=())
    zookeeper_port: Annotated[Port, "For servers that name none."] = field(
        name="storm.zookeeper.port", default=2181
    )
    zookeeper_root: Annotated[str, "The node that holds the cluster's state."] = field(
        name="storm.zookeeper.root", default="/storm"
    )
    session_millis: Annotated[Positive, "A silent leader is replaced after this long."] = field(
        name="storm.zookeeper.session.timeout", default=20_000
    )
    request_millis: Annotated[Positive, "The longest wait for ZooKeeper to answer."] = field(
        name="storm.zookeeper.connection.timeout", default=15_000
    )
    zookeeper_scheme: Annotated[Literal["digest"], "The only scheme supported."] = field(
        name="storm.zookeeper.auth.scheme", default="digest"
    )
    zookeeper_payload: Annotated[
        str | None, "`user:password`. Only that user can then read or write the state."
    ] = field(name="storm.zookeeper.auth.payload", default=None)
    zookeeper_tls: Annotated[bool, "Connect to it with the files of `squall.tls.dir`."] = field(
        name="storm.zookeeper.ssl.enable", default=False
    )
    nimbus_seeds: Annotated[
        tuple[str, ...], "Where commands look for a Nimbus: hosts, each with an optional `:port`."
    ] = field(name="nimbus.seeds", default=(LOOPBACK,))
    nimbus_host: Annotated[str | None, "If set, it is used in place of `nimbus.seeds`."] = field(
        name="nimbus.host", default=None
    )
    thrift_port: Annotated[Port, "Nimbus's Thrift port."] = field(
        name="nimbus.thrift.port", default=6627
    )
    thrift_tls_port: Annotated[
        Annotated[int, Meta(ge=0, le=65535)], "With TLS, it is used in place of that, unless 0."
    ] = field(name="nimbus.thrift.tls.port", default=0)
    max_frame_bytes: Annotated[Positive, "Largest Thrift request that Nimbus reads."] = field(
        name="nimbus.thrift.max_buffer_size", default=1 << 20
    )
    max_code_bytes: Annotated[Bytes, "Largest archive or blob, packed or unpacked."] = field(
        name="nimbus.max.code.bytes", default=4 << 30
    )
    upload_timeout: Annotated[Seconds, "An unfinished upload expires when idle this long."] = field(
        name="nimbus.file.copy.expiration.secs", default=600
    )
    inbox_timeout: Annotated[Seconds, "A finished upload can be submitted for this long."] = field(
        name="nimbus.inbox.jar.expiration.secs", default=3600
    )
    supervisor_timeout: Annotated[
        Seconds, "Executors move when their worker and its supervisor are silent this long."
    ] = field(name="nimbus.supervisor.timeout.secs", default=60)
    task_timeout: Annotated[
        Seconds, "A worker that fails to restart for this long moves to a free slot."
    ] = field(name="nimbus.task.timeout.secs", default=30)
    launch_timeout: Annotated[Seconds, "The same, for a worker that has never run."] = field(
        name="nimbus.task.launch.secs", default=120
    )
    reassign: Annotated[bool, "Whether executors move off lost hosts and failing slots."] = field(
        name="nimbus.reassign", default=True
    )
    by_resources: Annotated[
        bool, "If false, Nimbus ignores what components [ask for](scheduling.md), as `run` does."
    ] = field(name="nimbus.schedule.by.resources", default=True)
    supervisor_enabled: Annotated[bool, "If false, the supervisor offers no slots."] = field(
        name="supervisor.enable", default=True
    )
    stop_drain_secs: Annotated[
        float, Meta(ge=0, le=1e9), "On SIGTERM it [drains](containers.md#stopping) for up to this."
    ] = field(name="supervisor.stop.drain.secs", default=0)
    log_age_mins: Annotated[
        Seconds, "The logs of a topology that has left this host are kept this long."
    ] = field(name="logviewer.cleanup.age.mins", default=10_080)
    environments_dir: Annotated[
        str | None, "Folder for topologies' Python environments. Unset: in `storm.local.dir`."
    ] = field(name="supervisor.environments.dir", default=None)
    slots: Annotated[tuple[Port, ...], "One port for each worker that may run here."] = field(
        name="supervisor.slots.ports", default=(6700, 6701, 6702, 6703)
    )
    cpu_capacity: Annotated[
        Amount | None, "CPU to offer, where 100 is one core. Unset: the host's or control group's."
    ] = field(name="supervisor.cpu.capacity", default=None)
    memory_capacity: Annotated[Amount | None, "Memory to offer. Unset: likewise."] = field(
        name="supervisor.memory.capacity.mb", default=None
    )
    named_capacity: Annotated[
        dict[str, Amount] | None, "Other resources to offer, such as `{gpu.count: 2}`."
    ] = field(name="supervisor.resources.map", default=None)
    drpc_servers: Annotated[
        tuple[str, ...],
        "Hosts whose DRPC servers spouts and `drpc-client` use. Unset: the cluster's own, and this "
        "host's for `drpc-client`.",
    ] = field(name="drpc.servers", default=())
    drpc_port: Annotated[Port, "DRPC's Thrift port for callers."] = field(
        name="drpc.port", default=3772
    )
    drpc_invocations_port: Annotated[Port, "Its port for workers and pollers."] = field(
        name="drpc.invocations.port", default=3773
    )
    drpc_http_port: Annotated[
        Annotated[int, Meta(le=65535)], "Its HTTP port. 0 or less turns HTTP off."
    ] = field(name="drpc.http.port", default=3774)
    drpc_token: Annotated[
        Token | None, "If set, HTTP callers must send this [token](security.md#tokens)."
    ] = field(name="drpc.http.token", default=None)
    drpc_timeout: Annotated[Seconds, "A request without an answer by then times out."] = field(
        name="drpc.request.timeout.secs", default=600
    )
    drpc_max_bytes: Annotated[Positive, "Largest request."] = field(
        name="drpc.max_buffer_size", default=1 << 20
    )
    drpc_max_requests: Annotated[Positive, "Most unanswered requests for one function."] = field(
        name="drpc.max.requests", default=10_000
    )
    drpc_max_functions: Annotated[
        Positive, "Past this many in use, requests for any other function are refused."
    ] = field(name="drpc.max.functions", default=1000)
    drpc_max_queued_bytes: Annotated[
        Bytes, "Most arguments, in characters, that wait for a topology to take them."
    ] = field(name="drpc.max.queued.bytes", default=256 << 20)
    ui_port: Annotated[Port, "The port of the web UI, REST and metrics."] = field(
        name="ui.port", default=8080
    )
    ui_token: Annotated[
        Token | None, "If set, its visitors must send this [token](security.md#tokens)."
    ] = field(name="ui.token", default=None)
    ui_hosts: Annotated[
        tuple[str, ...], "Further names by which browsers reach the UI, such as a proxy's."
    ] = field(name="ui.allowed.hosts", default=())

    @property
    def tls_path(self) -> Path | None:
        return None if self.tls_dir is None else Path(self.tls_dir).expanduser().absolute()

    @property
    def nimbus_port(self) -> int:
        return (self.tls_dir and self.thrift_tls_port) or self.thrift_port

    @property
    def seeds(self) -> list[tuple[str, int]]:
        hosts = [self.nimbus_host] if self.nimbus_host else self.nimbus_seeds
        return [_endpoint(each, self.nimbus_port) for each in hosts]

    @property
    def zookeepers(self) -> list[tuple[str, int]]:
        return [_endpoint(each, self.zookeeper_port) for each in self.zookeeper_servers]

    @property
    def local_path(self) -> Path:
        return Path(self.local_dir or state_home() / "cluster").expanduser().absolute()

    @property
    def environments_path(self) -> Path:
        usual = self.local_path / "supervisor" / "environments"
        return Path(self.environments_dir or usual).expanduser().absolute()

    @property
    def log_path(self) -> Path:
        return Path(self.log_dir or self.local_path / "logs").expanduser().absolute()


CLOSE_SECS = 30  # that a Python component's `close` hook may take


class TopologySettings(Struct, frozen=True, kw_only=True):
    """A component's conf lies over its topology's, which lies over the cluster's."""

    workers: Annotated[Positive, "Worker processes to spread the executors over."] = field(
        name="topology.workers", default=1
    )
    tasks: Annotated[Count | None, "Tasks of a component. Unset: its parallelism hint."] = field(
        name="topology.tasks", default=None
    )
    max_tasks: Annotated[Positive | None, "Upper limit on the tasks of a component."] = field(
        name="topology.max.task.parallelism", default=None
    )
    autoscale_max: Annotated[
        Positive | None, "Turns [autoscaling](scaling.md#autoscaling) on: a bolt's most tasks."
    ] = field(name="topology.autoscale.max.tasks", default=None)
    autoscale_min: Annotated[Positive, "Its fewest tasks."] = field(
        name="topology.autoscale.min.tasks", default=1
    )
    autoscale_target: Annotated[
        float, Meta(ge=0.1, le=0.8), "The share of the time that each task should work."
    ] = field(name="topology.autoscale.target.load", default=0.7)
    autoscale_down_delay: Annotated[
        Seconds, "Tasks are taken away after they have not been needed for this long."
    ] = field(name="topology.autoscale.down.delay.secs", default=300)
    autoscale_regroups: Annotated[
        bool, "Autoscale a bolt even if that [loses state](scaling.md#state-in-memory) in memory."
    ] = field(name="topology.autoscale.regroup", default=False)
    autoscale_interval: Annotated[
        float, Meta(ge=1, le=1e9), "How often a topology's load is judged."
    ] = field(name="topology.autoscale.interval.secs", default=10)
    ackers: Annotated[
        Count | None, "0 turns tracking off: each tuple is acked as it is emitted."
    ] = field(name="topology.acker.executors", default=None)
    old_ackers: Annotated[Count | None, "Another name for `topology.acker.executors`."] = field(
        name="topology.ackers", default=None
    )
    message_timeout: Annotated[
        Seconds, "A tree not done by then fails. Also the default wait for a drain."
    ] = field(name="topology.message.timeout.secs", default=30)
    timeouts: Annotated[bool, "Whether trees time out at all."] = field(
        name="topology.enable.message.timeouts", default=True
    )
    max_pending: Annotated[
        Count | None, "A spout task gets no `next` while this many of its tuples are open."
    ] = field(name="topology.max.spout.pending", default=None)
    even_shuffle: Annotated[
        bool, "Give each task of a shuffle the same share, even if one holds the others up."
    ] = field(name="topology.disable.loadaware.messaging", default=False)
    max_tuple_bytes: Annotated[Positive, "Largest tuple, as JSON."] = field(
        name="topology.max.tuple.bytes", default=20 << 20
    )
    max_memory_mb: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        "A task that takes more [memory](limits.md#a-tasks-memory) is restarted. Unset: no limit.",
    ] = field(name="topology.task.max.memory.mb", default=None)
    tick_secs: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None, "Seconds between a bolt's tick tuples."
    ] = field(name="topology.tick.tuple.freq.secs", default=None)
    gathers: Annotated[
        bool, "For one bolt: tell it when it has [all of a request](drpc.md#fan-out-and-gather)."
    ] = field(name="topology.drpc.gather", default=False)
    debug: Annotated[bool, "Log every emit."] = field(name="topology.debug", default=False)
    environment: Annotated[
        dict[str, str | int | float | bool] | None, "Added to the environment of components."
    ] = field(name="topology.environment", default=None)
    own_environment: Annotated[
        dict[str, str] | None, "For one component: added over that. Its `PATH` is appended."
    ] = field(name="topology.shell.environment", default=None)
    requirements: Annotated[
        str | None,
        "The file in the code that its [environment](python.md#dependencies) is built from.",
    ] = field(name="topology.python.requirements", default=None)
    state_url: Annotated[
        str | None,
        "The database that holds [state](state.md#where-it-is-kept). Unset: SQLite, on one host.",
    ] = field(name="topology.state.url", default=None)
    state_namespace: Annotated[
        str | None, "The name that state is kept under. Unset: the topology's."
    ] = field(name="topology.state.namespace", default=None)
    state_changes: Annotated[
        StateChanges,
        "State to [rename or drop](state.md#changing-a-topology), as `--rename-state` and "
        "`--drop-state` set it.",
    ] = field(name="topology.state.changes", default=StateChanges())
    checkpoints: Annotated[
        bool, "Use [checkpoints](exactly-once.md) even if no component needs them."
    ] = field(name=ENABLE_KEY, default=False)
    checkpoint_secs: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None,
        "Time between checkpoints. Unset: by how long they take, and under a second unless busy.",
    ] = field(name="topology.checkpoint.interval.secs", default=None)
    max_dead_letters: Annotated[
        Positive, "With this many [dead letters](exactly-once.md#dead-letters), sources wait."
    ] = field(name="topology.dead.letters.max", default=100_000)
    max_unacked_bytes: Annotated[
        Bytes, "If a checkpoint stores this much of one task's unacked inputs, sources wait."
    ] = field(name="topology.max.unacked.bytes", default=256 << 20)
    until_done: Annotated[
        bool, "Read what the sources hold, close every window, and stop (`--until-done`)."
    ] = field(name="topology.until.done", default=False)
    keep_open: Annotated[
        bool, "With that, leave the last windows open for the next run (`--keep-open`)."
    ] = field(name="topology.keep.open", default=False)
    plain_subclasses: Annotated[
        bool,
        "Run only the command of a Java `ShellBolt` or `ShellSpout` that has logic of its own.",
    ] = field(name="topology.shell.ignore.java.logic", default=False)
    heap_mb: Annotated[
        Positive | None, "The heap of a worker's [JVM](java.md#the-jvm). Unset: by its executors."
    ] = field(name="worker.heap.memory.mb", default=None)
    executor_heap_mb: Annotated[
        float, Meta(ge=0, le=_MOST), "What each executor of a Java component adds to that heap."
    ] = field(name="topology.component.resources.onheap.memory.mb", default=128)
    worker_jvm_options: Annotated[Words, "The cluster's options for that JVM."] = field(
        name="worker.childopts", default=None
    )
    jvm_options: Annotated[Words, "The topology's, which come after those."] = field(
        name="topology.worker.childopts", default=None
    )
    worker_gc_options: Annotated[Words, "The cluster's options for its collector."] = field(
        name="worker.gc.childopts", default=None
    )
    gc_options: Annotated[Words, "The topology's, in place of those."] = field(
        name="topology.worker.gc.childopts", default=None
    )
    class_path: Annotated[Words, "Added to the end of the JVM's class path."] = field(
        name="topology.classpath", default=None
    )
    class_path_beginning: Annotated[Words, "Added to its start, before Storm's jars."] = field(
        name="topology.classpath.beginning", default=None
    )
    library_path: Annotated[str | None, "Put first in components' `LD_LIBRARY_PATH`."] = field(
        name="java.library.path", default=None
    )
    blobs: Annotated[
        dict[str, BlobUse] | None, "[Blobs](commands.md#blobs) to put beside the code."
    ] = field(name="topology.blobstore.map", default=None)
    replicas: Annotated[
        Positive, "[Copies](deployment.md#several-nimbuses) of the code that a submit waits for."
    ] = field(name="topology.min.replication.count", default=1)
    replication_wait: Annotated[
        float, "The submit fails if they take longer. Negative: no limit."
    ] = field(name="topology.max.replication.wait.time.sec", default=60)
    native: Annotated[
        bool | None,
        "Let pystorm and storm.py take the [native path](components.md#the-native-path). "
        "Unset: yes, unless the bolt is the only one of a DRPC function.",
    ] = field(name="topology.multilang.native", default=None)
    max_backlog: Annotated[
        Positive | None, "Most tuples written to a bolt and not yet read. Unset: by its speed."
    ] = field(name="topology.shellbolt.max.pending", default=None)
    subprocess_timeout: Annotated[
        Seconds | None,
        "A child that owes an answer and is silent this long is restarted. Unset: the next two.",
    ] = field(name="topology.subprocess.timeout.secs", default=None)
    worker_timeout: Annotated[Seconds, "Silence allowed to a running worker or child."] = field(
        name="supervisor.worker.timeout.secs", default=30
    )
    start_timeout: Annotated[Seconds, "Silence allowed to one that is starting."] = field(
        name="supervisor.worker.start.timeout.secs", default=120
    )
    shutdown_secs: Annotated[
        Seconds, "Time that a child gets to exit once its input ends, and again after SIGTERM."
    ] = field(name="supervisor.worker.shutdown.sleep.secs", default=3)
    pipelined: Annotated[
        bool | None,
        "Send a spout commands ahead of its syncs. Unset: only pystorm spouts. Set either way, "
        "every sync is waited for.",
    ] = field(name="topology.spout.pipelined", default=None)
    empty_millis: Annotated[Count, "Shortest pause after a `next` that emits nothing."] = field(
        name="topology.sleep.spout.wait.strategy.time.ms", default=1
    )
    idle_millis: Annotated[Positive, "Longest pause between `next`s to an idle spout."] = field(
        name="topology.spout.max.idle.wait.ms", default=100
    )
    errors_per_interval: Annotated[Positive, "Errors that a task reports in an interval."] = field(
        name="topology.max.error.report.per.interval", default=5
    )
    error_interval: Annotated[Seconds, "That interval. Further errors are only logged."] = field(
        name="topology.error.throttle.interval.secs", default=10
    )
    serializer: Annotated[
        str, "Or a class named `MessagePackSerializer`, in any package. Any other needs the JVM."
    ] = field(name="topology.multilang.serializer", default=JSON_SERIALIZER)

    @property
    def tracking(self) -> bool:
        return (self.old_ackers if self.ackers is None else self.ackers) != 0

    @property
    def longest_stop_secs(self) -> float:
        """How long a worker may take to stop its children."""
        return CLOSE_SECS + 2 * self.shutdown_secs

    def silence_allowed(self, started: bool) -> float:
        """For a child."""
        return self.subprocess_timeout or (self.worker_timeout if started else self.start_timeout)


def check_json(conf: Mapping[str, Any]) -> None:
    """Most libraries would die of a handshake that holds `Infinity` or `NaN`."""
    for key, value in conf.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise SettingError(f"{key} holds a number that JSON cannot carry") from None


S = TypeVar("S", bound=Struct)


def parse(kind: type[S], conf: Mapping[str, Any]) -> S:
    given = {key: conf[key] for key in kind.__struct_encode_fields__ if conf.get(key) is not None}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        key = max((key for key in given if f"$.{key}" in place), key=len)
        if key.endswith(".token"):
            raise SettingError(
                f"{key} must be text of 16 or more ASCII characters, without spaces"
            ) from None
        value = json.dumps(redact({key: given[key]})[key])
        raise SettingError(f"{key} cannot be {value}: {problem.replace('`', '')}") from None


def is_loopback(host: str) -> bool:
    try:
        return IPv4Address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
