"""What passes between the coordinator, the workers' agents, their tasks and storage.

`Status` and `Directive` each hold their sender's whole state, and are repeated every second, so it
does no harm to lose one.
"""

from enum import IntEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from squall.checkpoints.records import EARLIEST, Commit, DeadLetter, Part, StoredInputs
from squall.checkpoints.tags import SplitKey


class Tagged(Struct, frozen=True, tag=True):
    pass


class Want(IntEnum):
    """How much a checkpoint is needed."""

    NOTHING = 0
    SOON = 1  # something has changed
    NOW = 2  # a task cannot go on without one


class SplitState(IntEnum):
    """How far a split has been read."""

    BEHIND = 0
    """More can be read now, so event time waits for it."""
    CAUGHT_UP = 1
    """All that it holds has been read."""
    FINISHED = 2
    """Nothing more will come of it."""
    UNORDERED = 3
    """It is being read out of order, so its times say nothing for now."""


class Split(Struct, frozen=True):
    """A file, a partition, or another part of a source that is read in order."""

    name: str
    """The same in every run, and unique in its component."""
    state: SplitState = SplitState.CAUGHT_UP
    """A `SplitState`."""
    position: str = ""
    """For dead letters to quote, such as "byte 1024"."""
    done: int = 0
    """How much of `total` has been read."""
    total: int = 0
    """Its size in any unit, for the progress bar of a job that ends."""
    lag: int | None = None
    """How much it holds that is yet to be read, for the UI and Prometheus."""
    lag_unit: str = "records"
    """What `lag` counts."""

    def __post_init__(self) -> None:
        """A source may well work its amounts out as fractions, such as seconds."""
        for name in "done", "total", "lag":
            if type(amount := getattr(self, name)) is not int and amount is not None:
                force_setattr(self, name, round(amount))


class Timing(Struct, frozen=True):
    """What an operator on event time needs of the coordinator. Times are in microseconds."""

    lag: int
    idle_secs: float | None
    is_by_end: bool  # its times are the ends of the windows of an earlier stage
    # The operator's future results have no `start` and no `end` earlier than these.
    earliest_start: int
    earliest_end: int
    has_timers: bool = False  # that wait for the watermark, as open windows do
    feeders: list[str] | None = None  # the only components whose time counts; None for all


class Cut(Struct, frozen=True):
    """What a task's process saves at a barrier."""

    snapshot: bytes = b""
    changes: bytes = b""
    splits: dict[int, Split] | None = None  # those that have changed, by number
    timing: Timing | None = None
    recent_times: dict[SplitKey, list[int]] = {}  # the last two different ones from each split
    greatest_times: dict[SplitKey, list[int]] = {}  # and the two greatest
    open_windows: int = 0
    forwarded: list[int] = []  # the ids of dead letters that it has passed on


class Summary(Struct, frozen=True, omit_defaults=True):
    """What the coordinator learns of one task at a checkpoint."""

    was_active: bool = False  # since the checkpoint before
    is_busy: bool = False  # it has unfinished inputs
    unacked_bytes: int = 0  # of those that the checkpoint stores
    held: dict[SplitKey, int] = {}  # the earliest checkpoint among the tags of those inputs
    splits: dict[int, Split] = {}
    emitted: list[SplitKey] = []  # the splits from which a source has emitted
    timing: Timing | None = None
    recent_times: dict[SplitKey, list[int]] = {}
    greatest_times: dict[SplitKey, list[int]] = {}
    open_windows: int = 0
    letter_tags: list[int] = []  # one for each new dead letter
    forwards_letters: bool = False


class Status(Tagged, frozen=True):
    """Agent to coordinator."""

    life: int  # an agent takes a new one when it needs a rollback
    attempt: int  # the latest that it has heard of
    is_restored: bool
    want: Want
    written: int  # the last checkpoint of which its parts are stored
    summaries: dict[int, Summary]  # of that checkpoint by task, until it is committed
    waiting_for: str = ""  # what keeps it from restoring or writing


class Directive(Tagged, frozen=True):
    """Coordinator to agents."""

    attempt: int
    lives: dict[int, int]  # by worker. An agent in any other life is not part of this attempt.
    state_id: str
    names: dict[str, str]  # the stored name of each component that takes part
    previous: dict[str, str]  # the id that each of those had at the checkpoint to restore
    committed: int
    checkpoint: int  # the one in progress, if it is above `committed`
    watermarks: dict[str, int] = {}  # by component; END_OF_TIME when its input has ended
    split_times: dict[SplitKey, int] = {}
    is_running: bool = False  # every task has restored
    is_paused: bool = False  # sources must wait
    is_ending: bool = False  # every source has finished
    has_letters: bool = False
    restored_attempt: int = 0  # that committed the checkpoint to restore
    caught_up: list[str] = []  # the sources that had no backlog at the last commit
    copied_from: str = ""  # as in the commit to restore


Control = Status | Directive


# From a participant to its task's process.


class Restore(Tagged, frozen=True):
    attempt: int
    checkpoint: int
    state_id: str
    name: str  # under which the component's state is stored
    # By the index of the task that saved each. A source gets all, and a sink those that it must
    # publish. None if the component has never been in a checkpoint.
    snapshots: dict[int, bytes] | None
    watermark: int = EARLIEST
    committed_in: int = 0  # the attempt that committed that checkpoint
    watermarks: dict[str, int] = {}  # of every component
    copied_from: str = ""  # the state id that the snapshots were saved under, if that is another


class Barrier(Tagged, frozen=True):
    checkpoint: int
    ends_output: bool = False  # the topology is stopping, so a sink should carry no output over


class Committed(Tagged, frozen=True):
    checkpoint: int
    watermark: int = EARLIEST
    split_times: dict[SplitKey, int] = {}
    watermarks: dict[str, int] = {}  # of every component
    caught_up: list[str] = []


class Forward(Tagged, frozen=True):
    """Dead letters that came of this source's records."""

    letters: list[DeadLetter]


class Replay(Tagged, frozen=True):
    """Dead letters that this source has made itself, and is to try again."""

    letters: list[DeadLetter]


ChildRequest = Restore | Barrier | Committed | Forward | Replay


# To storage, which answers each request in turn.


class Recover(Tagged, frozen=True):
    """Begin a new attempt, so that no earlier one can store anything more."""

    epoch: int  # of the assignment
    after_attempt: int


class Recovered(Tagged, frozen=True):
    attempt: int
    checkpoint: int
    commit: Commit  # as the next one should be, with the layout of the present topology
    previous: dict[str, str]
    dead_letters: int


class Load(Tagged, frozen=True):
    directive: Directive
    tasks: list[int]
    components: dict[int, str] | None = None  # of every task, as counts may have changed


class Restored(Struct, frozen=True):
    snapshots: dict[int, bytes] | None = None
    inputs: list[StoredInputs] = []
    letters: list[DeadLetter] = []  # stored inputs that no bolt takes any longer


class Loaded(Tagged, frozen=True):
    attempt: int
    tasks: dict[int, Restored]


class Write(Tagged, frozen=True):
    attempt: int
    checkpoint: int
    parts: dict[int, Part]  # by task
    letters: list[DeadLetter]
    replayed: list[int]  # the ids of dead letters that have been given to their bolts again
    forwarded: list[int]


class Written(Tagged, frozen=True):
    attempt: int
    checkpoint: int


class StoreCommit(Tagged, frozen=True):
    attempt: int
    checkpoint: int
    commit: Commit
    origins: dict[int, tuple[str, str]]  # for the new dead letters, by tag: spout and position
    forwarders: list[int] = []  # the tasks whose `unforwarded` letters are to be counted


class CommitStored(Tagged, frozen=True):
    attempt: int
    checkpoint: int
    dead_letters: int | None  # None if it added none
    unforwarded: int = 0


class Fold(Tagged, frozen=True):
    """Apply the changes of the last `Write` to the keyed rows, now that they are committed."""

    attempt: int


class Poll(Tagged, frozen=True):
    attempt: int
    forwarders: list[int]  # the tasks that pass dead letters on


class Polled(Tagged, frozen=True):
    attempt: int
    replays: dict[int, list[DeadLetter]]  # by task
    to_forward: dict[int, list[DeadLetter]]
    dead_letters: int


class Done(Tagged, frozen=True):
    pass


class StorageFailed(Tagged, frozen=True):
    text: str
    attempt: int = 0  # that the request was of; 0 for `Recover`, or if storage has crashed
    is_refusal: bool = False  # the state does not fit the topology


StorageRequest = Recover | Load | Write | StoreCommit | Fold | Poll
StorageReply = Recovered | Loaded | Written | CommitStored | Polled | Done | StorageFailed


class SplitProgress(Struct, frozen=True):
    """One split at the last commit."""

    source: str
    split: Split
    time: int | None  # the event time that it has reached at every component that reads it
    holds_back: list[str]  # the components whose watermark waits for it


class PastCheckpoint(Struct, frozen=True, array_like=True):
    number: int
    time: float  # when it was committed
    seconds: float  # that it took


class Progress(Struct, frozen=True):
    """What the coordinator tells Nimbus, for people to see."""

    attempt: int = 0
    checkpoint: int = 0  # the last that was committed
    checkpoint_secs: float = 0.0  # that it took
    dead_letters: int = 0  # that are stored
    new_dead_letters: int = 0  # of those, how many this topology has added
    done: int = 0  # of the sources' input
    total: int = 0
    open_windows: int = 0
    watermarks: dict[str, int] = {}
    held_by: dict[str, str] = {}  # for each component on event time, the split that it waits for
    problem: str = ""  # why the stream waits
    is_finished: bool = False
    running_secs: float = 0.0  # of the checkpoint or recovery that is in progress
    commits: int = 0  # by this coordinator
    commit_secs: float = 0.0  # that those took together
    recent: tuple[PastCheckpoint, ...] = ()  # oldest first
    splits: list[SplitProgress] = []  # those that matter most, if there are many
    split_count: int = 0
    lags: list[tuple[str, str, int]] = []  # over all splits: a source, a unit and the sum
