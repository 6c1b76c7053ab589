"""The batched protocol: what a worker and a child on Squall's Python API tell each other.

The worker offers it in the environment, and the child takes it up in its answer to the handshake.
From then on both send frames, the worker first.
"""

from msgspec import Struct
from msgspec.structs import replace

import squall
from squall.checkpoints.messages import ChildRequest, Cut, Want
from squall.checkpoints.open_inputs import Span
from squall.checkpoints.plan import Declaration
from squall.checkpoints.records import DeadLetter
from squall.checkpoints.retries import Verdict
from squall.cluster.net.frames import Message
from squall.stream.batch import OVERFLOW_BYTES, Batch
from squall.stream.counters import Key
from squall.stream.ledger import Failure
from squall.stream.topology import Topology

DIALECT_VARIABLE = "SQUALL_DIALECT"
DIALECT = f"batched-{squall.__version__}"  # any other Squall falls back to plain multilang
POLL_SECS = 0.01  # a spout usually answers after this long, so that acks and a deactivation get in


class Setup(Message, frozen=True):
    """What the child needs in order to route."""

    task: int
    topology: Topology
    components: dict[int, str]
    max_tuple_bytes: int
    tracking: bool
    tick_secs: float
    is_checkpointed: bool = False
    keeps_splits_apart: bool = False  # no call may mix splits, because windows need their tags


class Routing(Message, frozen=True):
    """The worker sends this after `Setup`, and again whenever a field changes."""

    local: frozenset[int]  # the tasks in this worker
    watched: bool  # by a tap or by the log, so that the worker wants to see the emits
    shares: dict[int, float] = {}  # of the tasks that get fewer turns in a shuffle
    components: dict[int, str] | None = None  # as in `Setup`, if a task count has changed


class BoltRequest(Message, frozen=True):
    batches: list[Batch] = []
    tick: bool = False
    alone: bool = False  # finish with these, even if they are asynchronous, before answering
    expire_secs: float | None = None  # forget inputs that have been held this long
    timeouts: bool = True  # tracked ones too


class SpoutRequest(Message, frozen=True):
    active: bool
    acked: list[int]  # roots
    failed: dict[int, Failure]
    wanted: int  # tuples
    poll_secs: float = POLL_SECS  # the longest that it should go on polling for them


Request = Setup | Routing | BoltRequest | SpoutRequest | ChildRequest


class FailedCall(Struct, frozen=True, array_like=True):
    """Inputs that a bolt has failed together, and why."""

    inputs: list[Span]
    verdict: Verdict
    reason: str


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
    is_alive: bool = False  # it has got further, with nothing else to show for it
    # Of a bolt. It numbers its inputs from 0.
    consumed: int = 0  # inputs, in all
    unfinished: dict[int, int] = {}  # by first id: the inputs left in each batch that has changed
    tick_secs: float = 0.0  # that it has just spent on a tick or a timer
    expired: int = 0  # tracked inputs
    leaving: bool = False  # it has failed what it held, and has not touched the rest
    is_blameless: bool = False  # and the cause is no input's fault
    # Of a bolt on the native path.
    finished: tuple[int, int] | None = None  # how many it has acked or failed, and the lowest id
    last_expired: int = 0  # the id after the highest that it has just forgotten
    # Of a spout.
    opened: dict[str, dict[int, int]] = {}  # by stream: roots and their edges
    dry: bool = False  # its last `next_tuple` emitted nothing
    has_replays: bool = False  # when it answered, tuples were waiting to be emitted again
    slow: bool = False  # it took long for each tuple, as one that waits for its source does
    is_behind: bool = False
    # In its first answer.
    declaration: Declaration | None = None
    restarts_in_outage: bool = False
    forwards_letters: bool = False
    # In a checkpointed topology.
    is_partial: bool = False  # it must take effect together with the next message
    attempt: int = 0  # that it is about to restore for
    restored: int = 0  # the attempt that it has restored for
    want: Want = Want.NOTHING
    passed: list[Span] = []  # the inputs that it has acked
    failed: list[FailedCall] = []
    forgotten: list[Span] = []
    letters: list[DeadLetter] = []
    cut: Cut | None = None


def in_parts(results: Results) -> list[Results]:
    """Split results that may not fit one frame, as with large tuples for many tasks.

    Roots must be open before their tuples arrive, and a request is answered after them.
    """
    if sum([batch.size for batch in results.batches]) <= OVERFLOW_BYTES:
        return [results]
    parts = [Results(batches=[batch], is_partial=True) for batch in results.batches]
    return [
        Results(opened=results.opened, is_partial=True),
        *parts,
        replace(results, batches=[], opened={}),
    ]
