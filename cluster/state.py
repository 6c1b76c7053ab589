"""The cluster's desired state: which topologies there are, and where their executors run."""

from enum import StrEnum

from msgspec import Struct

from squall.stream.layout import Executor
from squall.stream.topology import Topology


class Status(StrEnum):
    ACTIVE = "ACTIVE"
    INACTIVE = "INACTIVE"
    KILLED = "KILLED"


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


class Deployment(Struct, frozen=True, kw_only=True):
    """A submitted topology. This is the record that the store keeps, and that workers run."""

    id: str
    name: str
    owner: str
    submitted_at: float
    code: str  # the SHA-256 of its archive
    topology: Topology
    json_conf: str
    executors: tuple[Executor, ...]
    workers_wanted: int
    status: Status
    kill_at: float | None = None
    assignment: Assignment = Assignment()


class NimbusAddress(Struct, frozen=True):
    host: str
    thrift_port: int
    supervisor_port: int
    started_at: float
