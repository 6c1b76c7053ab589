"""A request for log lines, and its answer."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from squall.cluster.settings.keys import Port, Positive

MOST_LOG_LINES = 10_000  # in one answer
LONGEST_LOG_LINE = 1_000_000  # characters
LineCount = Annotated[int, Meta(ge=0, le=MOST_LOG_LINES)]


class LogQuery(Struct, frozen=True, kw_only=True):
    """Selects a topology's logs, or those of one kind of daemon. None matches anything."""

    topology: str = ""
    daemon: Literal["nimbus", "supervisor"] | None = None
    host: str | None = None
    port: Port | None = None
    component: str | None = None
    task: Positive | None = None
    only_workers: bool = False  # their own logs, without those of their tasks
    search: str = ""
    until: float | None = None  # the time of the newest lines that are wanted
    most: LineCount = 200
    longest: Annotated[int, Meta(ge=100, le=LONGEST_LOG_LINE)] = 10_000  # a longer line is cut


class LogLine(Struct, frozen=True, array_like=True):
    time: float
    location: str  # the host, and a worker's port
    source: str  # COMPONENT-TASK, worker, or a daemon
    label: str  # a level, stdout or stderr
    text: str
    cut: int = 0  # the bytes that are left out at its end


Positions = dict[str, tuple[int, int]]  # how far each log has been read: an inode and an offset


class LogPage(Struct, frozen=True):
    lines: list[LogLine]
    positions: Positions
    notes: list[str]  # what is missing, and why
    has_earlier: bool = False  # more lines match than were asked for
