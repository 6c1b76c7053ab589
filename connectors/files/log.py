"""One log: the lines that began in one file, wherever rotation has since put them."""

import os
from collections import deque
from collections.abc import Container
from enum import IntEnum

from msgspec import Struct

from squall.connectors.files.lines import Cutter, Lines, encoding_of
from squall.connectors.files.source import SAMPLE_BYTES, Head, Mark, Source

_READ_BYTES = 1 << 18
Version = tuple[int, int, int]  # of a file: its inode, size and time of change


def version_of(stat: os.stat_result) -> Version:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


class Place(Struct):
    """What is stored of a log. `head` and `marks` cover all of it that has ever been emitted."""

    family: str
    path: str
    head: Head
    host: str = ""
    inode: int = 0
    marks: list[Mark] = []
    offset: int = 0  # of the first line that is not acked
    fragment: int = 0  # the end of that line, if it has been acked without its newline
    finished: Version | None = None  # an archive that need not be unpacked again
    ended: bool = False  # its file was seen to be emptied or deleted, so only a copy can go on
    lost_at: float = 0.0  # since when it has had no file


class Likeness(IntEnum):
    NONE = 0
    PART = 1  # the file has the beginning of the log
    WHOLE = 2


class Truncated(Exception):
    pass


class Log:
    def __init__(self, name: str, place: Place, encoding: str, most_bytes: int) -> None:
        self.name, self.place = name, place
        self.source: Source | None = None
        self.stat: os.stat_result | None = None  # of its file, while it has one
        self.read_version = place.finished  # when it was last read to the end
        self.changed_at = 0.0
        self.open: deque[tuple[str, int]] = deque()  # ids and starts, from the first unacked
        encoding, bom = encoding_of(place.head.data, encoding)
        self._cutter = Cutter(max(place.offset, place.head.start + bom), encoding, most_bytes)
        self._fragment = place.fragment
        self._offered = 0  # the position at which `fragment` was last called
        self._recent = b""  # the last bytes read
        self._finished = place.finished

    @property
    def position(self) -> int:
        return self._cutter.position

    @property
    def has_fragment(self) -> bool:
        """An unfinished line that has not been given."""
        return self._cutter.has_unfinished and self._offered != self._cutter.position

    def likeness(self, source: Source, head: Head) -> Likeness:
        own, common = self.place.head, min(len(self.place.head.data), len(head.data))
        if (own.start, own.data[:common]) != (head.start, head.data[:common]):
            return Likeness.NONE
        marks = source.agreeing(self.place.marks)
        if marks is None:
            return Likeness.NONE
        is_whole = common == len(own.data) and marks == self.place.marks
        return Likeness.WHOLE if is_whole else Likeness.PART

    def shorten(self, source: Source, head: Head) -> None:
        """For a copy that lacks the last lines which the original had."""
        self.place.head, self.place.marks = head, source.agreeing(self.place.marks) or []

    def read(self, source: Source) -> Lines | None:
        """The next lines, which may be none yet. None at the end of the file."""
        place, cutter = self.place, self._cutter
        if not source.approach(cutter.position):
            return cutter.feed(b"")
        data = source.read(cutter.position, _READ_BYTES)
        # Afterwards, so that the data cannot be from beyond a truncation.
        if not self.is_still_in(source):
            raise Truncated
        if not data:
            self._finished = version_of(source.stat()) if source.is_packed else None
            return None
        if len(place.head.data) < SAMPLE_BYTES and not source.is_packed:
            known = place.head.start + len(place.head.data) - cutter.position
            more = data[known:][:SAMPLE_BYTES] if known >= 0 else b""
            place.head = Head(place.head.start, (place.head.data + more)[:SAMPLE_BYTES])
        lines = cutter.feed(data)
        self._recent = (self._recent + data[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
        self._mark(Mark.of(self._recent, cutter.position))
        return self._new(lines)

    def is_still_in(self, source: Source) -> bool:
        """False if the file has been truncated, even if it has since grown again."""
        start, data = self.place.head
        marks = [Mark.of(data, start + len(data)), *self.place.marks[-1:]]
        return source.is_packed or source.agreeing(marks) == marks

    def _mark(self, mark: Mark) -> None:
        """One is kept for each doubling of the length, and the latest."""
        marks = self.place.marks
        if not marks or mark.end > marks[-1].end:
            if len(marks) > 1 and marks[-1].end < 2 * marks[-2].end:
                marks.pop()
            marks.append(mark)

    def fragment(self) -> Lines:
        lines, self._offered = self._new(self._cutter.unfinished()), self._cutter.position
        self._fragment = max([self._fragment, *lines.ends])
        return lines

    def _new(self, lines: Lines) -> Lines:
        if lines.ends and lines.ends[0] <= self._fragment and self._fragment > 0:
            del lines.texts[0], lines.starts[0], lines.ends[0]
        return lines

    def settle(self, unacked: Container[str]) -> bool:
        """Move its place past the acked prefix. True if that has changed it."""
        place, lines = self.place, self.open
        while lines and lines[0][0] not in unacked:
            lines.popleft()
        before = place.offset, place.fragment, place.finished
        if lines:
            place.offset, place.fragment, place.finished = lines[0][1], 0, None
        else:
            place.offset, place.fragment = self._cutter.offset, self._fragment
            place.finished = None if self.has_fragment else self._finished
        return before != (place.offset, place.fragment, place.finished)
