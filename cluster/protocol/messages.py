"""What Nimbus, supervisors and workers tell each other."""

from typing import Literal

from msgspec import Struct, field

from squall.cluster.host.log_query import LogPage, LogQuery, Positions
from squall.cluster.net.frames import Message
from squall.cluster.store.records import Deployment, Endpoint, NimbusAddress, Slot
from squall.stream.counters import Key

ERRORS_KEPT = 10  # for each component, as on Storm


class ComponentError(Struct, frozen=True, order=True):
    time: float
    component: str
    text: str


Taps = frozenset[tuple[str, str]]  # the components and streams that someone is watching


class Sample(Struct, frozen=True, array_like=True):
    """A tapped tuple."""

    component: str
    task: int
    stream: str
    values: str  # as JSON, cut short if long


class WorkerSpec(Message, frozen=True):
    """Supervisor to worker: all that it needs, at its start and after every change."""

    deployment: Deployment
    slot: Slot
    cluster_conf: str
    resources_dir: str
    log_dir: str
    drpc_servers: tuple[Endpoint, ...] = ()  # the cluster's own
    taps: Taps = frozenset()


class WorkerHello(Message, frozen=True):
    """Worker to supervisor, on each connection, so that a new supervisor can adopt it."""

    pid: int
    spec: WorkerSpec | None


class Report(Message, frozen=True, kw_only=True):
    """A worker's whole state, sent every second. Losing or repeating one does no harm."""

    topology_id: str
    epoch: int
    slot: Slot
    started_at: float
    number: int = 0  # counts the reports of one worker process
    alive: bool = True  # false in the report with which a supervisor tells of a death
    crash: str | None = None  # the latest of this worker or its children
    counters: dict[int, dict[Key, float]] = {}  # by task, since the worker started
    ready: frozenset[int] = frozenset()  # the tasks whose child has started
    errors: tuple[ComponentError, ...] = ()
    queued: dict[int, int] = {}  # the tuples that wait for each task, if any do
    metrics: dict[int, dict[str, float]] = {}  # components' own, by task
    samples: tuple[Sample, ...] = ()  # since the report before
    # Once the spouts have stopped and nothing is left in this worker: the batches sent to and
    # received from each other worker.
    drained: dict[int, tuple[int, int]] | None = None


class Replaced(Message, frozen=True):
    """Worker to supervisor: a peer has shown that this slot is no longer assigned."""


class SupervisorHello(Message, frozen=True):
    id: str
    host: str
    ports: tuple[int, ...]
    started_at: float
    is_proxy: bool = field(default=False, name="standing_in")


class Heartbeat(Message, frozen=True):
    """Supervisor to Nimbus: the reports that have changed."""

    reports: tuple[Report, ...]


class Desired(Message, frozen=True):
    """Nimbus to supervisor: every topology with a worker there."""

    deployments: tuple[Deployment, ...]
    drpc_servers: tuple[Endpoint, ...] = ()
    taps: dict[str, Taps] = {}  # by topology id


class WorkerAction(Message, frozen=True):
    """Nimbus to supervisor."""

    port: int
    action: Literal["dump", "restart"]


class LogRequest(Message, frozen=True):
    """The leader to a supervisor, or to a Nimbus."""

    number: int
    query: LogQuery
    positions: Positions | None


class LogReply(Message, frozen=True):
    number: int
    page: LogPage


class FileRequest(Message, frozen=True):
    """To any Nimbus, which answers with chunks."""

    digest: str


class FileChunk(Message, frozen=True):
    data: bytes  # empty at the end
    error: str | None = None


class Keep(Message, frozen=True):
    """Leader to follower: hold these files and no others."""

    leader: NimbusAddress
    digests: frozenset[str]


class Holding(Message, frozen=True):
    digests: frozenset[str]
    problem: str | None = None  # why it cannot store more


class DrpcHello(Message, frozen=True):
    """DRPC server to Nimbus."""

    invocations: Endpoint
    port: int = 0  # for callers


DRPC_GREETING = b"SQL1"  # a worker's first bytes to a DRPC server; no Thrift frame is so long


class DrpcNews(Message, frozen=True):
    """Worker to DRPC server. It is filled in over a turn."""

    results: list[tuple[str, bytes]] = []  # each with its request's id
    failures: list[tuple[str, str]] = []
    completed: list[str] = []
    # By spout task: its function, and the requests that it may have had in all.
    grants: dict[int, tuple[str, int]] = {}
    pauses: list[int] = []  # to be confirmed, once those grants have taken effect


class DrpcRequests(Message, frozen=True):
    requests: list[tuple[int, str, str]]  # task, id and arguments
    pause: int = 0
