"""Finds the files of a task's globs, and tells which log each of them holds."""

import os
import resource
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from secrets import token_hex
from stat import S_ISREG
from typing import NamedTuple

from squall.connectors.files import names as file_names
from squall.connectors.files.log import Likeness, Log, Place, Version, version_of
from squall.connectors.files.source import UNREADABLE, Head, Source

_COPY_SECS = 30.0  # in which rotation, having made a copy, truncates or deletes the original
_LINGER_SECS = 5.0  # for which a deleted file must be quiet, as its writer may still hold it
_ENDED_SECS = 3600.0  # in which a copy of a log that has ended may yet turn up
_MOST_LOST = 10_000  # logs that are remembered without a file, which may be on another host
_MOST_OPEN = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)

Key = tuple[int, int]  # device and inode
Listing = dict[Key, tuple[str, os.stat_result]]


def _key(stat: os.stat_result) -> Key:
    return stat.st_dev, stat.st_ino


class _File(NamedTuple):
    """One that no log has, as it was when it was last opened."""

    path: str
    stat: os.stat_result
    since: float
    head: Head | None  # None if there is nothing in it for this task


class Rules(NamedTuple):
    globs: Mapping[str, int]  # each with the time up to which its rotated files are history
    owns: Callable[[str], bool]
    make_log: Callable[[str, Place], Log]
    complain: Callable[[str], None]
    last_line_secs: float


def history_of(pattern: str) -> int:
    """The time of the newest rotated file, by the file system's own clock."""
    found = _regular(path for path, itself in file_names.matches(pattern) if not itself)
    return max((stat.st_mtime_ns for _, stat in found), default=0)


def _regular(paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path in paths:
        with suppress(OSError):  # gone since, or a broken link
            if S_ISREG((stat := os.stat(path)).st_mode):  # noqa: PTH116 (a Path takes as long again)
                yield path, stat


class Finder:
    def __init__(self, rules: Rules, stored: Iterable[Log]) -> None:
        self.rules = rules
        self.logs: dict[Key, Log] = {}
        self.lost = {log.name: log for log in sorted(stored, key=lambda log: log.place.lost_at)}
        self.moved: set[Log] = set()  # those whose place has changed; the caller clears it
        self.host = socket.gethostname()
        self.matched = 0  # files, of any task
        self.scans = 0
        self._others: dict[Key, _File] = {}
        self._versions: dict[Key, Version] = {}  # of the logs' files
        self._open: dict[Log, None] = {}  # the one that was used last is last
        self._sought = [log for log in self.lost.values() if log.place.inode]

    def close(self) -> None:
        for log in list(self._open):
            self.shut(log)

    def shut(self, log: Log) -> None:
        if log.source:
            log.source.close()
            log.source = None
            del self._open[log]

    def source_of(self, log: Log) -> Source | None:
        """None if the file is not where it was, which the next scan sorts out."""
        if not log.source:
            source = Source(log.place.path)
            if not log.stat or _key(source.stat()) != _key(log.stat):
                source.close()
                return None
            log.source = source
        self._open.pop(log, None)
        self._open[log] = None
        if len(self._open) > _MOST_OPEN:
            self.shut(next(iter(self._open)))
        return log.source

    def lose(self, log: Log, ended: bool) -> None:
        if log.stat:
            del self.logs[_key(log.stat)], self._versions[_key(log.stat)]
        self.shut(log)
        log.stat, log.place.ended = None, log.place.ended or ended
        log.place.inode = 0 if log.place.ended else log.place.inode
        self.lost[log.name] = log
        self.moved.add(log)

    def scan(self, now: float) -> None:
        self.scans += 1
        listing, history = self._list()
        self.matched = len(listing) - len(history)
        for key, log in list(self.logs.items()):
            self._check(log, key, listing, now)
        self._seek_renamed(listing, now)
        before, self._others = self._others, {}
        for key, (path, stat) in listing.items():
            if key not in self.logs:
                known = before.get(key)
                if not known or version_of(known.stat) != version_of(stat):
                    known = _File(path, stat, now, self._head(path))
                elif known.stat.st_ctime_ns != stat.st_ctime_ns:  # it may have become readable
                    known = _File(path, stat, known.since, self._head(path))
                self._others[key] = known._replace(path=path)
        self._match([each for each in self._others.values() if each.head], history, now)

    def _list(self) -> tuple[Listing, set[Key]]:
        """With those that were rotated before the glob was first followed."""
        listing: Listing = {}
        wanted = set()
        for pattern, history in self.rules.globs.items():
            found = dict(file_names.matches(pattern))
            for path, stat in _regular(found):
                key = _key(stat)
                if key not in listing or path < listing[key][0]:  # links give a file several
                    listing[key] = path, stat
                if found[path] or stat.st_mtime_ns > history:
                    wanted.add(key)
        return listing, listing.keys() - wanted

    def _check(self, log: Log, key: Key, listing: Listing, now: float) -> None:
        place = log.place
        path, stat = listing.get(key) or (place.path, None)
        if path != place.path:
            place.path = path
            self.moved.add(log)
        try:
            stat = stat or self._stat_unlisted(log, key)
            if log.stat and log.stat.st_nlink != stat.st_nlink:
                log.changed_at = now
            log.stat = stat
            if self._versions[key] != version_of(stat):
                if (source := self.source_of(log)) and not log.is_still_in(source):
                    return self.lose(log, ended=True)
                self._versions[key], log.changed_at = version_of(stat), now
        except OSError:
            self._sought.append(log)
            return self.lose(log, ended=False)
        if not stat.st_nlink:
            place.ended = place.ended or not os.path.lexists(path)
            if log.read_version == version_of(stat) and now - log.changed_at >= _LINGER_SECS:
                place.inode = 0  # which another file can now be given
                self.lose(log, ended=False)
        return None

    def _stat_unlisted(self, log: Log, key: Key) -> os.stat_result:
        stat = log.source.stat() if log.source else Path(log.place.path).stat()
        if _key(stat) != key:
            raise FileNotFoundError
        return stat

    def _seek_renamed(self, listing: Listing, now: float) -> None:
        """Out of the glob, but not out of the folder."""
        folders: defaultdict[Path, dict[int, Log]] = defaultdict(dict)
        listed = {inode for _, inode in listing} if self._sought else set()
        for log in self._sought:
            if log.place.inode not in listed:
                folders[Path(log.place.path).parent][log.place.inode] = log
        self._sought = []
        for folder, logs in folders.items():
            with suppress(OSError), os.scandir(folder) as entries:
                found = {each.path: logs[each.inode()] for each in entries if each.inode() in logs}
                for path, stat in _regular(found):
                    if _key(stat) not in self.logs:
                        file = _File(path, stat, now, self._head(path))
                        self._adopt(file, [found[path]], Likeness.WHOLE, now)

    def _head(self, path: str) -> Head | None:
        try:
            with closing(Source(path)) as source:
                head = source.head()
        except (FileNotFoundError, EOFError):
            return None
        except UNREADABLE as error:
            if self.rules.owns(path):
                self.rules.complain(f"Cannot read {path}: {error}")
            return None
        return head if head.data and self.rules.owns(head.family) else None

    def _match(self, files: list[_File], history: set[Key], now: float) -> None:
        """A log goes on in its own inode, or else in a whole copy, or else in a shorter one."""
        if not files:
            return
        by_inode, by_name = defaultdict(list), defaultdict(list)
        for log in [*reversed(self.lost.values()), *self.logs.values()]:
            by_inode[log.place.inode].append(log)
            by_name[log.place.family, file_names.unrotated(log.place.path)].append(log)

        def kin(file: _File) -> list[Log]:
            family = file.head.family if file.head else ""
            return [
                log
                for name in file_names.sources(file.path)
                for log in by_name.get((family, name), ())
                if file_names.may_be_copy(file.path, log.place.path)
                and not (log.place.ended and file.path == log.place.path)
            ]

        whole, part = Likeness.WHOLE, Likeness.PART
        files.sort(key=lambda file: (len(file.path), file.path))  # an original before its copies
        files = [f for f in files if not self._adopt(f, by_inode[f.stat.st_ino], whole, now)]
        files = [f for f in files if not self._adopt(f, kin(f), whole, now)]
        for file in files:
            others = [log for log in kin(file) if log.place.path != file.path]
            if _key(file.stat) in history:
                self._others[_key(file.stat)] = file._replace(head=None)
            elif not (
                self._adopt(file, others, part, now) or self._must_wait(file, kin(file), now)
            ):
                log = self._begin(file, now)
                by_name[log.place.family, file_names.unrotated(file.path)].append(log)

    def _likest(self, file: _File, logs: list[Log], least: Likeness) -> Log | None:
        """Of those that the file holds, the one of which most is known."""
        logs = [log for log in logs if file.head and log.place.family == file.head.family]
        if not logs or not file.head:
            return None
        with closing(Source(file.path)) as source:
            if _key(source.stat()) != _key(file.stat):
                raise FileNotFoundError
            alike = [log for log in logs if log.likeness(source, file.head) >= least]
        return max(alike, key=lambda log: log.place.marks[-1:], default=None)

    def _adopt(self, file: _File, logs: list[Log], least: Likeness, now: float) -> bool:
        """True if the file needs no more thought in this scan."""
        try:
            log = self._likest(file, [log for log in logs if not log.stat], least)
            if log and least is Likeness.PART and file.head:
                with closing(Source(file.path)) as source:
                    log.shorten(source, file.head)
        except FileNotFoundError:  # rotated just now
            return True
        except UNREADABLE:
            return False
        if log:
            del self.lost[log.name]
            self._attach(log, file, now)
        return log is not None

    def _must_wait(self, file: _File, kin: list[Log], now: float) -> bool:
        """For its first line, or to see whether it is rotation's copy of a file being read."""
        if file.head and not file.head.has_line:
            return now - file.since < self.rules.last_line_secs
        is_new = now - file.since < _COPY_SECS
        live = [
            log
            for log in kin
            if log.stat and (not log.stat.st_nlink or (is_new and log.place.path != file.path))
        ]
        try:
            return bool(self._likest(file, live, Likeness.PART))
        except UNREADABLE as error:
            return isinstance(error, FileNotFoundError)

    def _begin(self, file: _File, now: float) -> Log:
        assert file.head
        log = self.rules.make_log(token_hex(8), Place(file.head.family, file.path, file.head))
        self._attach(log, file, now)
        log.changed_at = file.since
        return log

    def _attach(self, log: Log, file: _File, now: float) -> None:
        key, place = _key(file.stat), log.place
        self.logs[key], self._versions[key] = log, version_of(file.stat)
        self._others.pop(key, None)
        log.stat, log.changed_at = file.stat, now
        found = file.path, file.stat.st_ino, self.host, False, 0.0
        if found != (place.path, place.inode, place.host, place.ended, place.lost_at):
            place.path, place.inode, place.host, place.ended, place.lost_at = found
            self.moved.add(log)

    def forget(self, date: float) -> list[Log]:
        """Drop and return the logs that will not come back. `date` is the wall clock's."""
        spare = len(self.lost) - _MOST_LOST
        gone: list[Log] = []
        for log in self.lost.values():
            if not log.place.lost_at:
                log.place.lost_at = date
                self.moved.add(log)
            is_old = date - log.place.lost_at > _ENDED_SECS
            if is_old and not log.open and (log.place.ended or len(gone) < spare):
                gone.append(log)
        for log in gone:
            del self.lost[log.name]
        return gone
