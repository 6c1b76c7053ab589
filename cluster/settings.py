"""Every setting that Squall acts on: its key, type, default and meaning, in one place.

A conf is Storm's map from keys to anything. It is passed on whole, and parsed once into one of
the typed objects below. A null stands for the default.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from squall.stream.errors import SquallError

Conf = dict[str, Any]

LOOPBACK = "127.0.0.1"
JSON_SERIALIZER = "org.apache.storm.multilang.JsonSerializer"

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Port = Annotated[int, Meta(ge=1, le=65535)]


class SettingError(SquallError):
    pass


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "squall"


class ClusterSettings(Struct, frozen=True, kw_only=True):
    local_dir: Annotated[
        str | None,
        "Folder for the store, code and worker files. Unset: `~/.local/state/squall/cluster`.",
    ] = field(name="storm.local.dir", default=None)
    log_dir: Annotated[str | None, "Folder for logs. Unset: `logs` in `storm.local.dir`."] = field(
        name="storm.log.dir", default=None
    )
    zookeeper_servers: Annotated[
        tuple[str, ...], "Must be unset: the daemons refuse to start with it."
    ] = field(name="storm.zookeeper.servers", default=())
    nimbus_seeds: Annotated[tuple[str, ...], "Hosts on which commands look for Nimbus."] = field(
        name="nimbus.seeds", default=(LOOPBACK,)
    )
    nimbus_port: Annotated[Port, "Nimbus's Thrift port."] = field(
        name="nimbus.thrift.port", default=6627
    )
    max_frame_bytes: Annotated[Positive, "Largest Thrift request that Nimbus reads."] = field(
        name="nimbus.thrift.max_buffer_size", default=1 << 20
    )
    max_code_bytes: Annotated[Positive, "Largest topology archive, packed or unpacked."] = field(
        name="nimbus.max.code.bytes", default=4 << 30
    )
    upload_timeout: Annotated[Seconds, "An unfinished upload expires when idle this long."] = field(
        name="nimbus.file.copy.expiration.secs", default=600
    )
    inbox_timeout: Annotated[Seconds, "A finished upload can be submitted for this long."] = field(
        name="nimbus.inbox.jar.expiration.secs", default=3600
    )
    supervisor_timeout: Annotated[Seconds, "A supervisor silent this long is lost."] = field(
        name="nimbus.supervisor.timeout.secs", default=60
    )
    slots: Annotated[tuple[Port, ...], "One port for each worker that may run here."] = field(
        name="supervisor.slots.ports", default=(6700, 6701, 6702, 6703)
    )

    @property
    def local_path(self) -> Path:
        return Path(self.local_dir or state_home() / "cluster").expanduser().absolute()

    @property
    def log_path(self) -> Path:
        return Path(self.log_dir or self.local_path / "logs").expanduser().absolute()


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
    ackers: Annotated[
        Count | None, "0 turns tracking off: each tuple is acked as it is emitted."
    ] = field(name="topology.acker.executors", default=None)
    old_ackers: Annotated[Count | None, "Another name for `topology.acker.executors`."] = field(
        name="topology.ackers", default=None
    )
    message_timeout: Annotated[
        Seconds, "A tree not done by then fails. Also the default wait of a kill."
    ] = field(name="topology.message.timeout.secs", default=30)
    timeouts: Annotated[bool, "Whether trees time out at all."] = field(
        name="topology.enable.message.timeouts", default=True
    )
    max_pending: Annotated[
        Count | None, "A spout task gets no `next` while this many of its tuples are open."
    ] = field(name="topology.max.spout.pending", default=None)
    max_tuple_bytes: Annotated[Positive, "Largest tuple, as JSON."] = field(
        name="topology.max.tuple.bytes", default=20 << 20
    )
    tick_secs: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None, "Seconds between a bolt's tick tuples."
    ] = field(name="topology.tick.tuple.freq.secs", default=None)
    debug: Annotated[bool, "Log every emit."] = field(name="topology.debug", default=False)
    environment: Annotated[
        dict[str, str | int | float | bool] | None, "Added to the environment of components."
    ] = field(name="topology.environment", default=None)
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
    shutdown_secs: Annotated[Seconds, "Time that a child gets to exit before SIGKILL."] = field(
        name="supervisor.worker.shutdown.sleep.secs", default=3
    )
    pipelined: Annotated[
        bool | None, "Send a spout commands ahead of its syncs. Unset: only pystorm spouts."
    ] = field(name="topology.spout.pipelined", default=None)
    idle_millis: Annotated[Positive, "Longest pause between `next`s to an idle spout."] = field(
        name="topology.spout.max.idle.wait.ms", default=100
    )
    errors_per_interval: Annotated[Positive, "Errors that a task reports in an interval."] = field(
        name="topology.max.error.report.per.interval", default=5
    )
    error_interval: Annotated[Seconds, "That interval. Further errors are only logged."] = field(
        name="topology.error.throttle.interval.secs", default=10
    )
    serializer: Annotated[str, "Only the default is supported."] = field(
        name="topology.multilang.serializer", default=JSON_SERIALIZER
    )

    @property
    def tracking(self) -> bool:
        return (self.old_ackers if self.ackers is None else self.ackers) != 0

    def silence_allowed(self, started: bool) -> float:
        """For a child."""
        return self.subprocess_timeout or (self.worker_timeout if started else self.start_timeout)


S = TypeVar("S", ClusterSettings, TopologySettings)


def parse(kind: type[S], conf: Mapping[str, Any]) -> S:
    given = {key: conf[key] for key in kind.__struct_encode_fields__ if conf.get(key) is not None}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        key = max((key for key in given if f"$.{key}" in place), key=len)
        value = json.dumps(given[key])
        raise SettingError(f"{key} cannot be {value}: {problem.replace('`', '')}") from None


def with_defaults(conf: Mapping[str, Any]) -> Conf:
    """`conf` as components and clients expect to see it, with every setting present."""
    return {
        **msgspec.to_builtins(ClusterSettings()),
        **msgspec.to_builtins(TopologySettings()),
        **conf,
    }


def with_paths(conf: Conf) -> Conf:
    """`conf` with its folders spelt out, for processes that run in another directory."""
    settings = parse(ClusterSettings, conf)
    return conf | {
        "storm.local.dir": str(settings.local_path),
        "storm.log.dir": str(settings.log_path),
    }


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


def redact(conf: Mapping[str, Any]) -> Conf:
    """`conf` as it may be shown to a client."""
    shown = {key: redact(each) if isinstance(each, dict) else each for key, each in conf.items()}
    return shown | {key: "*****" for key, each in conf.items() if each and _SECRET_KEY.search(key)}
