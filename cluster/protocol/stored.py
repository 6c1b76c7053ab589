"""The queries about a running topology's state and dead letters, and Nimbus's answers.

The answers hold text, because only the topology's own code knows the classes of its values.
"""

from typing import Literal

from msgspec import Struct

from squall.cluster.net.frames import Message


class AskState(Message, frozen=True):
    """Asks for a page of one component's keys. The answer is a `StatePage`."""

    topology: str
    component: str | None = None  # None for the first that keeps state by key
    search: str = ""  # a part of the key, in any case
    after: str = ""  # the `next` of the previous page


class StateEntry(Struct, frozen=True, rename="camel"):
    key: str
    value: str  # as Python prints it
    is_cut: bool


class StatePage(Struct, frozen=True):
    components: dict[str, str]  # those that have state, each with its role, such as "source"
    component: str | None = None
    count: int = 0  # of all that component's entries
    entries: list[StateEntry] = []
    next: str | None = None  # set if there are further keys to show or to search


class AskLetters(Message, frozen=True):
    """Asks for a page of dead letters, oldest first. The answer is a `LetterPage`."""

    topology: str
    step: str | None = None  # a component, or a flow's step
    after: int = 0


class Letter(Struct, frozen=True, kw_only=True, rename="camel"):
    id: int
    time: float
    component: str
    step: str
    source: str
    stream: str
    spout: str
    position: str
    values: str  # as JSON
    reason: str
    is_cut: bool  # the values or the reason
    obstacle: str | None  # why it cannot be replayed


class LetterPage(Struct, frozen=True):
    counts: dict[str, int] = {}  # by step
    replaying: int = 0  # of those, how many wait for their replay
    newest: int = 0  # the greatest id
    letters: list[Letter] = []
    next: int | None = None


class ChangeLetters(Message, frozen=True):
    """Replays or clears the letters with ids from `first` to `last`. The answer is `Changed`."""

    topology: str
    action: Literal["replay", "clear"]
    step: str | None
    first: int
    last: int


class Changed(Struct, frozen=True):
    count: int = 0
    refusals: list[str] = []  # why others cannot be replayed


StoredQuestion = AskState | AskLetters | ChangeLetters
