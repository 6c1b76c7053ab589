"""The cluster's desired state: which topologies there are, and where their executors run."""

from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field

from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import TopologySettings, parse
from squall.stream.layout import Executor
from squall.stream.topology import Topology

ROOT_LOGGER = "ROOT"


class Status(StrEnum):
    ACTIVE = "ACTIVE"
    INACTIVE = "INACTIVE"
    KILLED = "KILLED"


class Endpoint(NamedTuple):
    host: str
    port: int


class Slot(Struct, frozen=True, order=True):
    supervisor: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Placement(Struct, frozen=True):
    slot: Slot
    executors: tuple[Executor, ...]


class Assignment(Struct, frozen=True):
    """Workers talk only to workers of the same epoch, which changes with every placement."""

    epoch: int = 0
    workers: tuple[Placement, ...] = ()


class Program(Struct, frozen=True, kw_only=True):
    """What a topology runs, and how widely."""

    code: str  # the SHA-256 of its archive
    topology: Topology
    json_conf: str
    executors: tuple[Executor, ...]
    workers_wanted: int
    restarts: int = 0

    @property
    def identity(self) -> object:
        """What a worker cannot change without being restarted."""
        return self.code, self.topology, self.json_conf, self.restarts

    @property
    def settings(self) -> TopologySettings:
        return _settings(self.json_conf)

    @property
    def workers_usable(self) -> int:
        return min(self.workers_wanted, len(self.executors))


@lru_cache(maxsize=4096)
def _settings(json_conf: str) -> TopologySettings:
    return parse(TopologySettings, parse_json_conf(json_conf))


class Change(Struct, frozen=True):
    """`program` takes over once the topology has drained, or at the deadline."""

    program: Program
    deadline: float


class Trial(Struct, frozen=True):
    """Spouts emit nothing until every task has started. Otherwise `previous` comes back."""

    previous: Program
    deadline: float


class LogLevel(Struct, frozen=True):
    level: str
    until: float | None = None


class Controls(Struct, frozen=True):
    """What running workers take up without a restart."""

    log_levels: dict[str, LogLevel] = {}  # by component, or ROOT_LOGGER for all
    sampling: dict[str, float] = {}  # the percentage of emits to log, by component or "" for all
    credentials: dict[str, str] = {}
    blobs: dict[str, str] = {}  # the digest for each key of topology.blobstore.map

    def current_log_levels(self, now: float) -> dict[str, LogLevel]:
        levels = self.log_levels.items()
        return {name: each for name, each in levels if each.until is None or now < each.until}


class Deployment(Struct, frozen=True, kw_only=True):
    """A submitted topology. This is the record that the store keeps, and that workers run."""

    id: str
    name: str
    owner: str
    submitted_at: float
    secret: str = ""  # by which its workers know each other; no client sees it
    revision: int = 0  # so that a worker can tell stale news
    program: Program
    status: Status
    kill_at: float | None = None
    change: Change | None = None
    trial: Trial | None = None
    rollback_reason: str | None = field(default=None, name="setback")
    controls: Controls = Controls()
    assignment: Assignment = Assignment()

    @property
    def draining(self) -> bool:
        return self.status is Status.KILLED or self.change is not None

    @property
    def changing(self) -> bool:
        return self.change is not None or self.trial is not None

    @property
    def programs(self) -> list[Program]:
        """Those that it runs or may yet run."""
        coming = [self.change.program] if self.change else []
        return [self.program, *coming, *([self.trial.previous] if self.trial else [])]

    @property
    def slots(self) -> list[Slot]:
        return [worker.slot for worker in self.assignment.workers]


class Blob(Struct, frozen=True):
    key: str
    digest: str
    size: int
    version: int
    acl: tuple[tuple[int, str | None, int], ...] = ()  # type, name and access, as in Thrift
    replication: int | None = None


class PastTopology(Struct, frozen=True):
    id: str
    removed_at: float


class NimbusAddress(Struct, frozen=True):
    host: str
    thrift_port: int
    cluster_port: int  # for supervisors and other Nimbuses
    started_at: float

    def __str__(self) -> str:
        return f"{self.host}:{self.thrift_port}"
