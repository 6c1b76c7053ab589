"""A request for log lines, and its answer."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from squall.cluster.settings.keys import Port, Positive

MOST_LOG_LINES = 10_000  # in one answer
LONGEST_LOG_LINE = 1_000_000  # characters
LineCount = Annotated[int, Meta(ge=0, le=MOST_LOG_LINES)]


class FileQuery(Struct, frozen=True, kw_only=True):
    """Asks for the log files themselves: their list, a part of one, or where a text is in them."""

    name: str | None = None  # None for all
    inode: int | None = None  # in place of the name, which changes when the file is rotated
    with_rotated: bool = True
    skip: int = 0  # that many files of each worker
    start: int = 0  # the offset in the first file that is not skipped
    length: int = 0  # of the part to send
    needle: bytes = b""
    most_matches: int = 0  # for each worker


class Match(Struct, frozen=True, array_like=True):
    offset: int
    before: bytes
    after: bytes


class LogFile(Struct, frozen=True, kw_only=True):
    host: str
    port: int | None  # None for a daemon's log
    name: str
    inode: int
    size: int
    data: bytes = b""
    matches: list[Match] = []
    next_offset: int | None = None  # where a search that has stopped early can go on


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
    files: FileQuery | None = None  # if set, the answer has files in place of lines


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
    files: list[LogFile] = []
