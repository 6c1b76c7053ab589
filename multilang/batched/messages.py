"""The batched protocol: what a worker and a child on Squall's Python API tell each other.

The worker offers it in the environment, and the child takes it up in its answer to the handshake.
From then on both send frames, the worker first.
"""

from msgspec.structs import replace

import squall
from squall.cluster.net.frames import Message
from squall.stream.batch import OVERFLOW_BYTES, Batch
from squall.stream.counters import Key
from squall.stream.ledger import Failure
from squall.stream.topology import Topology

DIALECT_VARIABLE = "SQUALL_DIALECT"
DIALECT = f"batched-{squall.__version__}"  # any other Squall falls back to plain multilang


class Setup(Message, frozen=True):
    """What the child needs in order to route."""

    task: int
    topology: Topology
    components: dict[int, str]
    max_tuple_bytes: int
    tracking: bool
    tick_secs: float


class Routing(Message, frozen=True):
    """Sent after `Setup`, and whenever they change."""

    local: frozenset[int]  # the tasks in this worker
    watched: bool  # by a tap or by the log, so that the worker wants to see the emits


class BoltRequest(Message, frozen=True):
    batches: list[Batch] = []
    tick: bool = False
    alone: bool = False  # finish with these, even if they are asynchronous, before answering
    expire_secs: float | None = None  # forget inputs that have been held this long
    timeouts: bool = True  # tracked ones too
    verdicts: dict[int, Failure | None] = {}  # on the roots that it has opened itself
    room: int = 0  # for that many more, once it has asked


class SpoutRequest(Message, frozen=True):
    active: bool
    acked: list[int]  # roots
    failed: dict[int, Failure]
    wanted: int  # tuples


Request = Setup | Routing | BoltRequest | SpoutRequest


class Results(Message, frozen=True, omit_defaults=True):
    """All that has happened in the child since its last message."""

    answered: int = 0  # requests, counting its start as one
    batches: list[Batch] = []
    acks: dict[int, int] = {}
    fails: dict[int, Failure] = {}
    counters: dict[Key, float] = {}
    shown: list[tuple[str, bytes]] = []  # stream and packed tuples, while it is watched
    logs: list[tuple[int, bytes]] = []  # with their levels
    errors: list[bytes] = []
    warnings: list[str] = []
    metrics: dict[str, bytes] = {}  # as JSON
    closed: bool = False  # its `close` hook has returned
    # Of a bolt. It numbers its inputs from 0.
    consumed: int = 0  # inputs, in all
    unfinished: dict[int, int] = {}  # by first id, for batches with news: inputs that are left
    tick_secs: float = 0.0  # that it has just spent on a tick or a timer
    expired: int = 0  # tracked inputs
    leaving: bool = False  # it has failed what it held, and has not touched the rest
    wants_room: bool = False  # to open roots of its own
    # Of a spout, or of such a bolt.
    opened: dict[str, dict[int, int]] = {}  # by stream: roots and their edges
    dry: bool = False  # its last `next_tuple` emitted nothing
    has_replays: bool = False  # when it answered, tuples were waiting to be emitted again
    slow: bool = False  # it took long for each tuple, as one that waits for its source does


def in_parts(results: Results) -> list[Results]:
    """Large tuples, each for many tasks, would not fit one frame.

    Roots must be open before their tuples arrive, and a request is answered after them.
    """
    if sum([batch.size for batch in results.batches]) <= OVERFLOW_BYTES:
        return [results]
    parts = [Results(batches=[batch]) for batch in results.batches]
    return [Results(opened=results.opened), *parts, replace(results, batches=[], opened={})]
