"""The messages between Nimbus, supervisors, workers and DRPC servers.

Class names and field names are sent on the wire. To rename a field, keep its old name with
`field(name=...)`. Most messages carry the sender's whole state and not a change, so a new
connection needs no replay of earlier ones.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from squall.checkpoints.messages import Progress
from squall.checkpoints.plan import Declaration
from squall.cluster.host.log_query import LogPage, LogQuery, Positions
from squall.cluster.net.frames import Message
from squall.cluster.settings.keys import Amount
from squall.cluster.store.records import (
    FIRST_RELEASE,
    Deployment,
    Endpoint,
    NimbusAddress,
    Release,
    Slot,
)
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
    values: str  # the whole tuple, as `stream/tap.py` shows it
    each: tuple[str, ...] = ()  # the same, value by value


class WorkerSpec(Message, frozen=True):
    """Supervisor to worker: everything that the worker needs, at start-up and on each change."""

    deployment: Deployment
    slot: Slot
    cluster_conf: str
    resources_dir: str
    log_dir: str
    drpc_servers: tuple[Endpoint, ...] = ()  # those that have registered with Nimbus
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
    alive: bool = True  # false when a supervisor reports that the worker has died
    crash: str | None = None  # the latest crash of this worker or one of its children
    counters: dict[int, dict[Key, float]] = {}  # by task, since the worker started
    ready: frozenset[int] = frozenset()  # the tasks whose child has started
    errors: tuple[ComponentError, ...] = ()
    queued: dict[int, int] = {}  # the tuples that wait for each task, if any do
    metrics: dict[int, dict[str, int | float]] = {}  # those that components define, by task
    timed_out: dict[int, int] = {}  # as in `Task`, if any have
    samples: tuple[Sample, ...] = ()  # tapped since the previous report
    # None until the spouts have stopped and this worker is empty. Then, for each other worker, the
    # number of batches sent to it and received from it.
    drained: dict[int, tuple[int, int]] | None = None
    checkpoints: Progress | None = None  # from the worker that coordinates them
    # The components whose processes say that the topology has their role in checkpoints wrong.
    declarations: dict[str, Declaration] = {}
    # By task: the seconds for which its child has had a CPU, and has waited for one.
    cpu_secs: dict[int, tuple[float, float]] = {}
    uncounted_secs: dict[int, float] = {}  # by task: of a call that is still under way
    paths: dict[int, tuple[str, str]] = {}  # by task: "native" or "wire", and why


class Replaced(Message, frozen=True):
    """Worker to supervisor: another worker's message shows that this slot is unassigned."""


class SupervisorHello(Message, frozen=True):
    """Supervisor to Nimbus, first on each connection. A worker's proxy sets `is_proxy`."""

    id: str
    host: str
    ports: tuple[int, ...]
    started_at: float
    is_proxy: bool = field(default=False, name="standing_in")
    builds_updates: bool = False  # it answers a staged update with `Built`
    version: Annotated[str, Meta(pattern=r"^[0-9]{1,9}\.[0-9]{1,9}(\.|$)")] = str(FIRST_RELEASE)
    capacity: dict[str, Amount] | None = None  # 0.1 states none

    @property
    def release(self) -> Release:
        return Release.of(self.version)


class Heartbeat(Message, frozen=True):
    """Supervisor to Nimbus: the reports that have changed."""

    reports: tuple[Report, ...]
    workers: int = 0  # that it runs, including those that it is stopping
    is_stopping: bool = False  # it will exit once its workers have moved


class Built(Message, frozen=True):
    """Supervisor to Nimbus: it has the code and environment of a staged update, or cannot."""

    topology_id: str
    staged_at: float
    problem: str | None


class Desired(Message, frozen=True):
    """Nimbus to supervisor: every topology that has a worker on that supervisor."""

    deployments: tuple[Deployment, ...]
    drpc_servers: tuple[Endpoint, ...] = ()
    taps: dict[str, Taps] = {}  # by topology id
    drpc_functions: frozenset[str] | None = None  # of all topologies; only DRPC servers get it


class WorkerAction(Message, frozen=True):
    """Nimbus to supervisor: dump a worker's stacks or its JVM's heap, or restart it."""

    port: int
    action: Literal["dump", "dump_heap", "restart"]


class JavaRequest(Message, frozen=True):
    """Nimbus to supervisor, at a submit: can it run Java components of that version of Storm?"""

    number: int
    storm_version: str | None
    is_trident: bool = False


class JavaReply(Message, frozen=True):
    number: int
    problem: str | None  # what is missing, and the step to take


class LogRequest(Message, frozen=True):
    """Leader to supervisor or Nimbus: send log lines. The reply repeats `number`."""

    number: int
    query: LogQuery
    positions: Positions | None


class LogReply(Message, frozen=True):
    number: int
    page: LogPage


class FileRequest(Message, frozen=True):
    """Asks any Nimbus for a file. The answer is a series of `FileChunk`s."""

    digest: str


class FileChunk(Message, frozen=True):
    data: bytes  # empty at the end
    error: str | None = None


class Keep(Message, frozen=True):
    """Leader to follower: hold these files and no others."""

    leader: NimbusAddress
    digests: frozenset[str]


class Holding(Message, frozen=True):
    """Follower to leader, in answer to `Keep`: the files that the follower now has."""

    digests: frozenset[str]
    problem: str | None = None  # why the follower cannot save files


class DrpcHello(Message, frozen=True):
    """DRPC server to Nimbus: registers the server, so that workers can find it."""

    invocations: Endpoint
    port: int = 0  # for callers


# A worker's first bytes to a DRPC server. Read as a length, they exceed any Thrift frame.
DRPC_GREETING = b"SQL1"


class DrpcNews(Message, frozen=True):
    """Worker to DRPC server: everything that one turn of the worker's loop has to report."""

    results: list[tuple[str, bytes]] = []  # each with its request's id
    failures: list[tuple[str, str]] = []
    completed: list[str] = []
    # By spout task: its function, and the total number of requests that it may be sent.
    grants: dict[int, tuple[str, int]] = {}
    pauses: list[int] = []  # numbers for the server to confirm once it has applied `grants`


class DrpcRequests(Message, frozen=True):
    """DRPC server to worker: new requests, or the confirmation of a pause."""

    requests: list[tuple[int, str, str]]  # task, id and arguments
    pause: int = 0
