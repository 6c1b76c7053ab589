"""What a checkpoint stores. These are saved as MessagePack, so a field must keep its name."""

import json
from contextlib import suppress

from msgspec import Struct

from squall.checkpoints.plan import Role
from squall.stream.topology import DEFAULT_STREAM, EXIT_PREFIX, Topology

# Event time is in microseconds since 1970. These two are before and after every real time.
EARLIEST, END_OF_TIME = -(2**62), 2**62
MICROS = 1_000_000
_ANY_JSON = json.JSONDecoder(parse_int=str)  # takes NaN, lone surrogates and any number of digits


class StoredInputs(Struct, frozen=True):
    """Tuples from one stream that a bolt had not yet acked."""

    source: str
    stream: str
    payloads: list[bytes]


class DeadLetter(Struct, kw_only=True):
    """A tuple that could not be processed, and has been set aside."""

    component: str = ""  # where that happened
    task: int = 0  # the index among that component's tasks
    source: str  # the component that sent the tuple; empty if a spout could not emit it
    stream: str
    payload: bytes  # its values, as a line of JSON
    reason: str  # with the traceback, if there was one
    tag: int = 0
    # Storage fills in the rest.
    id: int = 0
    time: float = 0.0
    spout: str = ""  # the spout that read the record, if that is known
    position: str = ""  # the split, and the stretch of it that holds the record

    @property
    def is_of_step(self) -> bool:
        """Whether a step inside its component has failed. `stream` then names that step."""
        return _is_of_step(self.source, self.stream)

    @property
    def step(self) -> str:
        return step_of(self.component, self.source, self.stream)

    def shown_values(self, topology: Topology | None) -> str:
        """As JSON. A flow's letter has the record, and then what only a replay needs."""
        text = self.payload.decode(errors="replace").strip()
        stages = {c.id for c in (topology.components if topology else ()) if c.steps is not None}
        if self.is_of_step or {self.component, self.source} <= stages:
            with suppress(ValueError, RecursionError):
                record = text.removeprefix("[").lstrip()
                return record[: _ANY_JSON.raw_decode(record)[1]]
        return text


def _is_of_step(source: str, stream: str) -> bool:
    return not source and stream != DEFAULT_STREAM


def step_of(component: str, source: str, stream: str) -> str:
    """The flow's step that has set a letter with these fields aside, or else the component."""
    if _is_of_step(source, stream):
        return stream.removeprefix(EXIT_PREFIX).removesuffix("-right")
    return component


class Part(Struct, frozen=True):
    """One task's share of a checkpoint."""

    snapshot: bytes = b""  # whole: a source's positions, or a sink's unpublished output
    changes: bytes = b""  # to keyed state, since the checkpoint before
    inputs: list[StoredInputs] = []


class StoredComponent(Struct, frozen=True):
    role: Role
    name: str  # under which its rows are stored; it stays the same when the component is renamed
    keys: list[tuple[str, str, tuple[str, ...]]] = []  # each input's source, stream and key fields


class Commit(Struct, kw_only=True):
    """What is true of the whole topology at its last checkpoint."""

    state_id: str  # random, and new after the state has been cleared or copied
    copied_from: str = ""  # until a copy's first commit: the id that its parts were saved under
    owner: str = ""  # the id of the topology that made the commit
    attempt: int = 0  # in which it did so
    set_aside: int = 0  # the dead letters that this owner has added
    layout: dict[str, StoredComponent] = {}  # the components that take part
    applied: str = ""  # the renames and drops that are done, so that each is done only once
    dropped: list[str] = []  # stored names whose rows are to be deleted
    watermarks: dict[str, int] = {}  # by stored name; END_OF_TIME seals that component's state
    # For each stored name, how far the time of each split of each source has come.
    split_times: dict[str, dict[str, dict[str, int]]] = {}
    # By stored name, the URL and namespace of the rows that are not kept with this record.
    elsewhere: dict[str, tuple[str, str]] = {}
