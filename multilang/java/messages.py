"""What a worker and its JVM tell each other, besides each task's batched protocol.

To the JVM, every frame follows the id of its task in four bytes, or 0 if it is for the JVM itself.
The first is `Start`. From the JVM, every frame is an `Output`. runtime/java/ has the other end.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from squall.cluster.net.frames import Message
from squall.stream.ledger import Failure

# How a sender picks among a bolt's tasks. The bolt's language decides on the hash, so that equal
# keys meet whatever their senders are written in.
Method = Literal[
    "all",
    "shuffle",
    "direct",
    "custom",
    "java_hash",
    "java_hash_as_json",  # as `java_hash` in stream/groupings.py, which other senders use
    "java_partial_key",
    "stable_hash",
    "stable_partial_key",
]


class Route(Struct, frozen=True):
    """One bolt's subscription to a stream of a Java task."""

    stream: str
    bolt: str
    method: Method
    fields: tuple[str, ...]
    targets: tuple[int, ...]
    is_java: bool
    is_looped: bool  # it closes a cycle


class TaskSetup(Struct, frozen=True):
    id: int
    is_spout: bool
    json_conf: str  # the component's own
    widths: dict[str, int]  # the number of fields in each of its streams
    routes: list[Route]
    is_tracking: bool
    max_tuple_bytes: int
    message_timeout: float
    tick_secs: float


class Controls(Message, frozen=True):
    """The worker sends these again whenever they change."""

    log_levels: dict[str, str]
    credentials: dict[str, str]


class Start(Message, frozen=True, kw_only=True):
    topology_id: str
    topology_file: str  # the StormTopology, as it was submitted
    json_conf: str  # the JVM puts Storm's defaults under it
    components: dict[int, str]
    fields: dict[str, dict[str, tuple[str, ...]]]  # by component and stream
    local: list[int]  # this worker's tasks, in any language
    tasks: list[TaskSetup]
    hostname: str
    port: int
    code_dir: str
    pid_dir: str
    is_checkpointed: bool
    controls: Controls


class Credit(Message, frozen=True):
    """How much a task may send to the worker, counted from its start.

    The worker cannot hold one task back by not reading, because that would stop all of them.
    """

    tuples: int  # past this, it takes no input from the JVM's other tasks
    size: int  # past this many bytes, its emits wait
    shown: int  # the emits of each stream that the worker wants to see in a second


class DumpHeap(Message, frozen=True):
    path: str


class Status(NamedTuple):
    """Of a bolt."""

    queued: int  # tuples from the JVM's other tasks
    stuck_secs: int  # in `execute` of a tracked tuple, with no emit, ack, fail or resetTimeout
    stack: str


class Crash(NamedTuple):
    task: int  # 0 if the error is of no task
    stack_trace: str


class Output(Struct, frozen=True):
    results: list[tuple[int, bytes]]  # tasks, and their frames of `Results`
    # The task or 0, the kind, and the text. The kind is a log4j level, stdout, stderr, or the name
    # of the journal's `error` or `warn`.
    notes: list[tuple[int, str, str]]
    acks: dict[int, int]  # of all tasks
    fails: dict[int, Failure]
    is_idle: bool  # no tuple is on its way from one of the JVM's tasks to another
    statuses: dict[int, Status] | None = None  # once a second
    crash: Crash | None = None  # the JVM is about to exit
