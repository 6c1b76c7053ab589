"""The cluster's desired state: which topologies there are, and where their executors run.

These records are immutable. They are saved in the store as JSON and sent to supervisors and
workers, so a field must keep its wire name, and a new field needs a default.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

import squall
from squall.checkpoints.guarantee import Guarantee, guarantee_of
from squall.checkpoints.plan import is_checkpointed
from squall.cluster.settings.conf import layered, parse_json_conf
from squall.cluster.settings.keys import SettingError, TopologySettings, parse
from squall.cluster.settings.resources import Resources, requested_in
from squall.stream.layout import Executor, components_by_task
from squall.stream.resizing import renumbered
from squall.stream.topology import Topology

ROOT_LOGGER = "ROOT"


class Status(StrEnum):
    ACTIVE = "ACTIVE"
    INACTIVE = "INACTIVE"
    KILLED = "KILLED"


class Endpoint(NamedTuple):
    host: str
    port: int


class Release(NamedTuple):
    """The first two numbers of Squall's version. Workers of one release can run together."""

    major: int
    minor: int

    @classmethod
    def of(cls, version: str) -> "Release":
        return cls(*map(int, version.split(".")[:2]))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


RELEASE = Release.of(squall.__version__)
FIRST_RELEASE = Release(0, 1)  # its records and messages name no release


class Slot(Struct, frozen=True, order=True):
    """A port on a supervisor, where one worker can run."""

    supervisor: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Placement(Struct, frozen=True):
    """The executors that are assigned to one slot."""

    slot: Slot
    executors: tuple[Executor, ...]


class Assignment(Struct, frozen=True):
    """Where a topology's executors run.

    Each new assignment has a higher epoch, and tuples pass only between workers of one epoch.
    """

    epoch: int = 0
    workers: tuple[Placement, ...] = ()
    # A change of task count may leave fewer workers than the executors could fill. They are enough,
    # because spreading out would restart tasks that the change was to leave alone.
    has_enough_workers: bool = False


class JavaProgram(Struct, frozen=True):
    """What the JVM needs besides the jar."""

    storm_version: str | None  # that the client has named
    topology: str = ""  # the SHA-256 of the StormTopology, which holds the serialized components
    dependencies: dict[str, str] = {}  # the digests of `--jars` and `--artifacts`, by blob key


class Program(Struct, frozen=True, kw_only=True, dict=True):
    """One version of a topology: its code, graph, conf and parallelism."""

    code: str  # the SHA-256 of its archive
    topology: Topology
    json_conf: str
    executors: tuple[Executor, ...]
    workers_wanted: int
    restarts: int = 0
    java: JavaProgram | None = None  # if any component runs in the JVM
    last_task_id: int = 0  # that a change of task count has given out

    @cached_property
    def identity(self) -> object:
        """The parts that running workers cannot change. If these differ, workers restart."""
        components = [
            (
                replace(each, parallelism=0, json_conf=""),
                parse_json_conf(each.json_conf) | {"topology.tasks": None},
            )
            for each in self.topology.components
        ]
        return self.code, components, self.json_conf, self.restarts, self.java

    def resized_in(self, other: "Program") -> set[str]:
        """The components that have other tasks in `other`. Empty if anything else differs too."""
        resized = renumbered(*map(components_by_task, (self.executors, other.executors)))
        differing = {each.component for each in {*self.executors} ^ {*other.executors}}
        is_alike = (self.identity, self.workers_wanted) == (other.identity, other.workers_wanted)
        return resized if is_alike and differing == resized else set()

    @property
    def digests(self) -> list[str]:
        """Of the files that Nimbus keeps for it."""
        java = [self.java.topology, *self.java.dependencies.values()] if self.java else []
        return [self.code, *java]

    @property
    def settings(self) -> TopologySettings:
        return _settings(self.json_conf)

    @cached_property
    def is_checkpointed(self) -> bool:
        return is_checkpointed(self.topology, self.settings.checkpoints or self.settings.until_done)

    @cached_property
    def guarantee(self) -> Guarantee:
        untracked = [
            each.id
            for each in self.topology.components
            if each.role == "spout"
            and not parse(TopologySettings, layered(self.json_conf, each.json_conf)).tracking
        ]
        return guarantee_of(self.topology, self.is_checkpointed, untracked)

    @cached_property
    def requests(self) -> dict[str, Resources]:
        """What one executor asks for, for each component that asks for anything."""
        shared, requests = parse_json_conf(self.json_conf), {}
        for each in self.topology.components:
            with suppress(SettingError):  # 0.1 stored these keys unchecked
                request = requested_in(shared, parse_json_conf(each.json_conf))
                if asked := {name: amount for name, amount in request.items() if amount}:
                    requests[each.id] = asked
        return requests

    def requested_by(self, executors: Iterable[Executor]) -> Resources:
        sums: Resources = {}
        counts = Counter(each.component for each in executors) if self.requests else {}
        for component, count in counts.items():
            for name, amount in self.requests.get(component, {}).items():
                sums[name] = sums.get(name, 0.0) + amount * count
        return sums

    @property
    def workers_usable(self) -> int:
        return min(self.workers_wanted, len(self.executors))


@lru_cache(maxsize=4096)
def _settings(json_conf: str) -> TopologySettings:
    return parse(TopologySettings, parse_json_conf(json_conf))


class Staged(Struct, frozen=True):
    """An update whose code and environment the supervisors are building. The old version runs on.

    It becomes a `Change` when they have finished.
    """

    program: Program
    wait_secs: float | None  # for the drain that follows
    staged_at: float


class Change(Struct, frozen=True):
    """A pending rebalance or update. It applies once the topology drains, or at `deadline`."""

    program: Program
    deadline: float


class Trial(Struct, frozen=True):
    """The start-up of a new program, during which spouts emit nothing.

    If a task crashes, or not all have started by `deadline`, Nimbus rolls back to `previous`.
    """

    previous: Program
    deadline: float
    # Where `previous` ran, if it asks for resources. That room is kept for a rollback.
    workers: tuple[Placement, ...] = ()


class Outcome(Struct, frozen=True):
    """How a checkpointed topology ended."""

    is_finished: bool  # it read its input to the end
    set_aside: int  # the dead letters that it added
    open_windows: int


class Decision(Struct, frozen=True):
    """The autoscaler has changed a bolt's task count, or has found that more would not help."""

    time: float
    component: str
    before: int
    after: int
    cause: str
    reason: str
    capacity: float = 0.0  # the tuples a second that the bolt could take before


class LogLevel(Struct, frozen=True):
    level: str
    until: float | None = None


class Controls(Struct, frozen=True):
    """The settings that running workers apply without a restart."""

    log_levels: dict[str, LogLevel] = {}  # by component, or ROOT_LOGGER for all
    sampling: dict[str, float] = {}  # the percentage of emits to log, by component or "" for all
    credentials: dict[str, str] = {}
    blobs: dict[str, str] = {}  # the digest for each key of topology.blobstore.map

    def current_log_levels(self, now: float) -> dict[str, LogLevel]:
        levels = self.log_levels.items()
        return {name: each for name, each in levels if each.until is None or now < each.until}


class Deployment(Struct, frozen=True, kw_only=True, dict=True):
    """A submitted topology. This is the record that the store keeps, and that workers run."""

    id: str
    name: str
    owner: str
    submitted_at: float
    secret: str = ""  # its workers authenticate each other with this; no client sees it
    revision: int = 0  # rises with each save, so that a worker can ignore an older copy
    program: Program
    status: Status
    kill_at: float | None = None
    outcome: Outcome | None = None  # set when a job has finished, and is about to be removed
    staged: Staged | None = None
    change: Change | None = None
    trial: Trial | None = None
    rollback_reason: str | None = field(default=None, name="setback")
    controls: Controls = Controls()
    assignment: Assignment = Assignment()
    decisions: tuple[Decision, ...] = ()  # the latest, oldest first
    release: Release = FIRST_RELEASE  # that its workers run

    @property
    def draining(self) -> bool:
        return self.status is Status.KILLED or self.change is not None

    @property
    def changing(self) -> bool:
        return bool(self.staged or self.change or self.trial)

    @property
    def programs(self) -> list[Program]:
        """The current program, and any that a change or a rollback may switch to."""
        coming = [each.program for each in (self.staged, self.change) if each]
        return [self.program, *coming, *([self.trial.previous] if self.trial else [])]

    @property
    def slots(self) -> list[Slot]:
        return [worker.slot for worker in self.assignment.workers]

    @property
    def lacks_workers(self) -> bool:
        running = len(self.assignment.workers)
        return running < self.program.workers_usable and not self.assignment.has_enough_workers

    @cached_property
    def reserved(self) -> dict[Slot, Resources]:
        """What each worker's executors ask for. Empty if the topology asks for nothing."""
        workers = self.assignment.workers if self.program.requests else ()
        return {each.slot: self.program.requested_by(each.executors) for each in workers}

    @cached_property
    def withheld(self) -> dict[Slot, Resources]:
        """What no other topology may have: `reserved`, and whatever more a rollback would need."""
        if not (trial := self.trial):
            return self.reserved
        amounts = dict(self.reserved)
        for each in trial.workers:
            new, old = amounts.get(each.slot, {}), trial.previous.requested_by(each.executors)
            amounts[each.slot] = {n: max(new.get(n, 0.0), old.get(n, 0.0)) for n in new | old}
        return amounts


class Drain(Struct, frozen=True):
    """A host that has been taken out of service."""

    name: str  # the host's, or the id of one supervisor
    wait_secs: float | None = None  # for each topology's tuples to finish


class Blob(Struct, frozen=True):
    """The record of one blob. Its content is a file on each Nimbus, named by `digest`."""

    key: str
    digest: str
    size: int
    version: int
    acl: tuple[tuple[int, str | None, int], ...] = ()  # type, name and access, as in Thrift
    replication: int | None = None


class StatePlace(Struct, frozen=True):
    """Where a topology keeps its state. The URLs have no passwords."""

    namespace: str
    url: str | None  # of the checkpoints; None if its conf names no database
    elsewhere: dict[str, tuple[str, str]]  # the URL and namespace of components that differ


class PastTopology(Struct, frozen=True):
    """A removed topology, remembered for the history call, its logs, state and result."""

    id: str
    removed_at: float
    outcome: Outcome | None = None
    state: StatePlace | None = None


class NimbusAddress(Struct, frozen=True):
    """Where one Nimbus process listens. `started_at` tells it from an earlier process there."""

    host: str
    thrift_port: int
    cluster_port: int  # for supervisors and other Nimbuses
    started_at: float

    def __str__(self) -> str:
        return f"{self.host}:{self.thrift_port}"
