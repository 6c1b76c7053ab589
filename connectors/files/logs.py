"""The logs of one task: which file each has, which files are open, and which logs are missing."""

import os
import resource
import socket
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from secrets import token_hex

from squall.connectors.files import names
from squall.connectors.files.ids import Claims
from squall.connectors.files.listing import Listed
from squall.connectors.files.log import NO_END, Format, Log, Position, Span
from squall.connectors.files.open_file import FileKey, Head, OpenFile, key_of

_COPY_SECS = 3600.0  # how long after a log has ended a copy of it is still recognised
_MAX_MISSING = 10_000  # logs that are remembered without a file
_MAX_OPEN = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)


class Logs:
    def __init__(self, form: Format, stored: Mapping[str, Position]) -> None:
        self.format, self.host = form, socket.gethostname()
        self.present: dict[FileKey, Log] = {}
        self.missing: dict[str, Log] = {}  # by name, in the order in which they went
        self.changed: set[Log] = set()  # those whose position has changed; the caller clears it
        self.is_bounded = False  # in a job that ends, a log that begins later is not read
        self._claims = Claims()
        self._open: dict[Log, None] = {}  # the most recently used is last
        for name, position in sorted(stored.items(), key=lambda item: item[1].lost_at):
            self._claims.restore(position.claims)
            self.missing[name] = Log(name, position, form, self._claims)

    def __iter__(self) -> Iterator[Log]:
        return iter([*self.present.values(), *self.missing.values()])

    def set_spans(self, sought: Container[Log]) -> None:
        """Limit each log to what its file holds now. A sought one is read whole, if it turns up."""
        for log in self:
            position = log.position
            if log in sought or (names.is_compressed(position.path) and not log.is_read):
                end = NO_END
            else:
                end = position.size if log.stat else 0
            position.span = Span(position.offset, max(position.offset, end))
            self.changed.add(log)

    def begin(self, file: Listed, head: Head, now: float) -> Log:
        position = Position(head.family, head, file.path, origin=file.origin, digest=b"")
        # Without its origin beside it, app.log.2025-03-01 may be the file that is being written.
        position.rotated = file.origin != file.path and Path(file.origin).exists()
        position.span = Span() if self.is_bounded else None
        log = Log(token_hex(8), position, self.format, self._claims)
        self.attach(log, file, now)
        return log

    def attach(self, log: Log, file: Listed, now: float) -> None:
        self.missing.pop(log.name, None)
        self.present[key_of(file.stat)] = log
        position = log.position
        position.rotated |= file.path != position.path
        position.path, position.inode, position.host = file.path, file.stat.st_ino, self.host
        position.ended, position.lost_at = False, 0.0
        self.update(log, file.stat, now)

    def update(self, log: Log, stat: os.stat_result, now: float) -> None:
        """Note that the log's file has changed."""
        log.stat, log.changed_at, position = stat, now, log.position
        position.size = 0 if names.is_compressed(position.path) else stat.st_size
        position.mtime_ns = stat.st_mtime_ns
        self.changed.add(log)

    def detach(self, log: Log, ended: bool) -> None:
        if log.stat:
            del self.present[key_of(log.stat)]
        self.close_file(log)
        log.stat = None
        log.position.ended |= ended
        if log.position.ended:
            log.position.inode = 0
        self.missing[log.name] = log
        self.changed.add(log)

    def retire(self, log: Log) -> None:
        """Stop looking for the log. Its claims stay, so that no later line gets one of its ids."""
        self.detach(log, ended=True)
        log.position.head, log.position.marks = Head(0, b""), []

    def open_file(self, log: Log) -> OpenFile | None:
        """None if another file is now at the log's path. The next scan deals with that."""
        if not log.file:
            file = OpenFile(log.position.path)
            if not log.stat or key_of(file.stat()) != key_of(log.stat):
                file.close()
                return None
            log.file = file
        self._open.pop(log, None)
        self._open[log] = None
        if len(self._open) > _MAX_OPEN:
            self.close_file(next(iter(self._open)))
        return log.file

    def close_file(self, log: Log) -> None:
        if log.file:
            log.file.close()
            log.file = None
            del self._open[log]

    def close(self) -> None:
        for log in list(self._open):
            self.close_file(log)

    def expire(self, wall_time: float, keep: Container[Log]) -> list[Log]:
        """Age the missing logs. Returns the forgotten ones, whose positions can be deleted."""
        excess = len(self.missing) - _MAX_MISSING
        forgotten: list[Log] = []
        for log in [each for each in self.missing.values() if each not in keep]:
            position = log.position
            if not position.lost_at:
                position.lost_at = wall_time
                self.changed.add(log)
            is_old = wall_time - position.lost_at > _COPY_SECS
            if is_old and position.ended and position.head.data:
                self.retire(log)
            if (is_old and len(forgotten) < excess) or not (position.head.data or position.claims):
                forgotten.append(log)
                self._claims.forget(position.claims)
                del self.missing[log.name]
        return forgotten
