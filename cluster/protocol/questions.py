"""The queries that the UI and the CLI send to Nimbus beyond Storm's calls, and the answers.

A topology may be given by its id or by its name.
"""

from typing import Literal

from msgspec import Struct, field

from squall.checkpoints.messages import Progress
from squall.cluster.host.log_query import LogFile, LogLine, LogQuery, Positions
from squall.cluster.net.frames import Message
from squall.cluster.protocol.messages import ComponentError, DrpcHello, Sample
from squall.cluster.protocol.stored import StoredQuestion
from squall.cluster.store.records import Decision, Outcome, Slot
from squall.stream.counters import Key, Metric
from squall.stream.topology import Input, Role


class Figures(Struct, frozen=True, array_like=True):
    """Rates, load and latency of a set of tasks over a period.

    A topology's figures are those of its spouts, except that `busy` covers all its components.
    """

    emitted: float = 0.0  # these four are per second
    executed: float = 0.0
    acked: float = 0.0
    failed: float = 0.0
    busy: float = 0.0  # the share of the time for which the busiest child was working
    blocked: float = 0.0  # the mean share of the time for which a full queue held a task back
    p50: float | None = None  # seconds until the ack
    p95: float | None = None
    p99: float | None = None


class TaskState(Struct, frozen=True, array_like=True):
    id: int
    slot: Slot | None
    running: bool
    stalled: bool  # it has had input waiting, and has finished none of it
    queued: int
    restarts: int
    figures: Figures
    metrics: dict[str, int | float]  # the metrics that its component defines
    path: tuple[str, str] | None = None  # "native" or "wire", and why, if it has a running child
    timed_out: float = 0.0  # per second: a spout's trees, or inputs that a bolt has held too long


class Edge(Struct, frozen=True):
    input: Input
    rate: float


class ComponentState(Struct, frozen=True, kw_only=True):
    id: str
    role: Role
    command: str
    function: str | None  # of a DRPC spout
    streams: dict[str, tuple[str, ...]]  # each with its fields
    edges: list[Edge]
    executors: int
    tasks: list[TaskState]
    figures: Figures
    totals: dict[Key, float]
    error: ComponentError | None  # the latest
    steps: dict[str, float] = {}  # of a flow's stage, each with its results a second
    runs_in: Literal["process", "jvm", "worker"] = "process"
    advice: Decision | None = None  # the autoscaler's, if its number of tasks does not fit
    rescale: Decision | None = None  # the last by which the autoscaler changed that number

    def total(self, metric: Metric) -> float:
        return sum(value for key, value in self.totals.items() if key[0] == metric)

    @property
    def running(self) -> int:
        return sum(task.running for task in self.tasks)

    @property
    def queued(self) -> int:
        return sum(task.queued for task in self.tasks)

    @property
    def restarts(self) -> int:
        return sum(task.restarts for task in self.tasks)


class TopologyState(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    owner: str
    status: str
    uptime: int
    workers: int
    workers_wanted: int
    message_timeout: float
    shortage: str | None
    rollback_reason: str | None = field(name="setback")
    figures: Figures
    components: list[ComponentState]  # upstream components come first
    now: float  # by Nimbus's clock
    guarantee: str = ""
    weakened_by: list[str] = []
    namespace: str | None = None  # of its state, if it is checkpointed
    is_job: bool = False  # it ends when its input does
    progress: Progress | None = None  # of its checkpoints, once a worker has reported


class Look(Message, frozen=True):
    """Asks for the current state of topologies. The answer is a `ClusterState`."""

    topology: str | None = None  # None for all


class ClusterState(Struct, frozen=True):
    topologies: list[TopologyState]
    drpc_servers: list[DrpcHello]


class AskAbsent(Message, frozen=True):
    """Asks which supervisors have lately gone. The answer is a list of `AbsentSupervisor`."""


class AbsentSupervisor(Struct, frozen=True):
    id: str
    host: str
    is_connected: bool  # but silent, as when its host is frozen or cut off
    secs: float  # since its last heartbeat


class AskHistory(Message, frozen=True):
    """Asks for the figures of the last `seconds`. The answer is `Points`."""

    topology: str
    component: str | None
    seconds: float


Points = list[tuple[float, Figures]]  # by time


class AskTap(Message, frozen=True):
    """Asks for tapped tuples, and keeps the tap on for a few seconds. The answer is `Samples`."""

    topology: str
    component: str
    stream: str | None  # None for all
    after: float | None


class Samples(Struct, frozen=True):
    samples: list[Sample]
    fields: dict[str, tuple[str, ...]]  # by stream
    until: float  # pass this as `after` in the next `AskTap`


class AskLogs(Message, frozen=True):
    """Asks for log lines. The answer is `Logs`."""

    query: LogQuery
    positions: dict[str, Positions]  # from the previous answer, to get only new lines


class Logs(Struct, frozen=True):
    lines: list[LogLine]
    positions: dict[str, Positions]  # by daemon
    notes: list[str]  # what is missing, and why
    has_earlier: bool = False  # more lines match than were asked for
    files: list[LogFile] = []


class AskJob(Message, frozen=True):
    """Asks how far a topology has come, or how it ended. The answer is a `JobState`."""

    topology_id: str


class JobState(Struct, frozen=True):
    is_removed: bool
    progress: Progress | None  # until it is removed
    outcome: Outcome | None  # afterwards


class AskScaling(Message, frozen=True):
    """Asks what the autoscaler advises, and what it has decided. The answer is `Scaling`."""

    topology: str


class BoltScaling(Struct, frozen=True):
    component: str
    tasks: int
    limits: tuple[int, int] | None  # the least and the most tasks, if it is autoscaled
    advice: Decision | None  # None if its number of tasks fits, or is not yet known to be wrong


class Scaling(Struct, frozen=True):
    bolts: list[BoltScaling]
    decisions: tuple[Decision, ...]  # oldest first


class AskPastState(Message, frozen=True):
    """Asks where the last removed topology of a namespace kept its state: `StatePlace` or None."""

    namespace: str


Question = (
    Look
    | AskAbsent
    | AskHistory
    | AskTap
    | AskLogs
    | AskJob
    | AskPastState
    | StoredQuestion
    | AskScaling
)
