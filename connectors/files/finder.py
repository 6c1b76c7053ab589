"""Keeps each log attached to the file that now holds it, and begins logs for new files.

Each scan takes these steps:

1. Check that each log's file still holds it. If not, the log is missing.
2. Attach missing logs to files that have their content: listed files, and those that a search
   finds nearby. Where a log turns up teaches the lister how rotated files are named.
3. Pass over each remaining file that is a copy of a log, and begin a new log for any other.

A log that two searches do not find is given up, with an error if lines may have been lost. A task
keeps only the logs whose family it owns.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from squall.connectors.files import names
from squall.connectors.files.evidence import Relation, may_be_copy, relation
from squall.connectors.files.ids import Claims
from squall.connectors.files.listing import Listed, Lister, nearby, stat_of
from squall.connectors.files.log import Log, Match, Position
from squall.connectors.files.logs import Logs
from squall.connectors.files.open_file import (
    FileKey,
    Head,
    OpenFile,
    key_of,
    version_of,
)
from squall.connectors.files.text import why_not_text
from squall.connectors.formats.compression import UNREADABLE

# How long a rotation may take to finish: for the writer to let go of a renamed or deleted file,
# and for the file to come to rest under its new name.
SETTLE_SECS = 5.0


class Messages(NamedTuple):
    error: Callable[[str], None]
    warn: Callable[[str], None]
    loss: Callable[[str, str], None]  # an error about a path of which lines go unread


class _Undecided(Exception):
    """A later scan must decide whether a file is a copy."""


@dataclass(eq=False)
class _Candidate:
    """A file that holds no log so far."""

    file: Listed
    report_at: float  # when to report the problem
    head: Head | None = None  # None if it is empty, unreadable or another task's
    problem: str | None = None  # not yet reported
    copy_of: Log | None = None
    is_listed: bool = True


class Finder:
    def __init__(
        self, logs: Logs, lister: Lister, owns: Callable[[str], bool], messages: Messages
    ) -> None:
        self.logs, self.messages = logs, messages
        self.matched = 0  # files, including those of other tasks
        self.scans = 0
        self._lister, self._owns = lister, owns
        self._candidates: dict[FileKey, _Candidate] = {}
        self._has_learned = False
        # Missing logs, each with the time of its second search; None before the first.
        self.sought: dict[Log, float | None] = {}
        self._unwatched: set[Log] = set()  # those that went missing while the spout was down
        for log in logs.missing.values():
            self._learn(log.position)
            if log.position.head.data and not log.position.lost_at:
                self.sought[log] = None
                self._unwatched.add(log)

    def learn_from(self, others: Iterable[Position]) -> None:
        """Learn where other tasks' logs were rotated to. Later files there may be this task's."""
        moved = []
        for position in others:
            self._learn(position)
            stat = stat_of(position.path)
            is_same = stat and version_of(stat)[::2] == (position.inode, position.mtime_ns)
            if position.head.data and not position.lost_at and not is_same:
                moved.append(Log("", position, self.logs.format, Claims()))
        for log, candidate in self._pair(moved, self._search(moved, {}), Match.WHOLE):
            path, stat = candidate.file[:2]
            self._lister.learn(log.position.origin, path, stat.st_mtime_ns)

    def lose(self, log: Log, ended: bool) -> None:
        self.logs.detach(log, ended)
        self.sought[log] = None

    def scan(self, now: float) -> None:
        self.scans += 1
        listing = self._lister.list()
        self.matched = sum(each.is_wanted for each in listing.values())
        for key, log in list(self.logs.present.items()):
            try:
                self._check(log, key, listing.get(key), now)
            except OSError:
                self.lose(log, ended=False)
        self._update_candidates(listing, now)
        due = [log for log, at in self.sought.items() if at is None or now >= at]
        if due or any(each.head for each in self._candidates.values()):
            self._reattach(due, listing, now)
        for log in due:
            if log in self.sought and self.sought[log] is None:
                self.sought[log] = now + SETTLE_SECS
            elif self.sought.pop(log, None) is not None:
                self._report_loss(log)
        if self._has_learned:  # list again first, so that a backlog is read in order
            self._has_learned = False
            self._update_candidates(listing := self._lister.list(), now)
            self._reattach([], listing, now)
        self._begin_logs(now)

    def _learn(self, position: Position) -> None:
        if position.rotated and position.mtime_ns:  # release 0.1 stored no time
            self._has_learned |= self._lister.learn(
                position.origin, position.path, position.mtime_ns
            )

    def _check(self, log: Log, key: FileKey, listed: Listed | None, now: float) -> None:
        position, before = log.position, log.stat
        assert before
        if not position.rotated and position.origin != position.path and stat_of(position.origin):
            position.rotated = True  # it was found before its successor was created
            self.logs.changed.add(log)
        stat = listed.stat if listed and listed.path == position.path else stat_of(position.path)
        if not stat or key_of(stat) != key:
            stat = self._follow_rename(log, listed, now)
        if version_of(stat) != version_of(before) or stat.st_nlink != before.st_nlink:
            if (file := self.logs.open_file(log)) and not log.is_still_in(file):
                self.lose(log, ended=True)
                return
            self.logs.update(log, stat, now)
        if not stat.st_nlink:
            position.ended |= not os.path.lexists(position.path)
            if log.read_version == version_of(stat) and now - log.changed_at >= SETTLE_SECS:
                position.inode = 0  # the file system may now give it to another file
                self.lose(log, ended=False)

    def _follow_rename(self, log: Log, listed: Listed | None, now: float) -> os.stat_result:
        """The log's file is no longer at its path. Raises `OSError` if it is out of reach."""
        position = log.position
        if listed:
            stat, position.path = listed.stat, listed.path
        elif not log.file:
            raise FileNotFoundError
        else:
            stat = log.file.stat()
            # A rename changes a file's ctime and not its mtime, so each leads to a single search.
            was = log.stat or stat
            is_renamed = was.st_ctime_ns != stat.st_ctime_ns and was.st_mtime_ns == stat.st_mtime_ns
            if not stat.st_nlink or (position.rotated and not is_renamed):
                return stat
            entries = nearby(Path(position.origin).parent)
            paths = (os.path.normpath(e.path) for e in entries if e.inode() == stat.st_ino)
            position.path = next(paths, position.path)
        position.rotated = True
        self._learn(position)
        if (file := self.logs.open_file(log)) and log.is_still_in(file):
            self.logs.update(log, stat, now)
        return stat

    def _update_candidates(self, listing: dict[FileKey, Listed], now: float) -> None:
        before, self._candidates = self._candidates, {}
        for key, file in listing.items():
            if key in self.logs.present:
                continue
            known = before.get(key)
            # The ctime also changes when a file is made readable.
            if not known or _change_of(known.file.stat) != _change_of(file.stat):
                known = self._examine(file, now)
            known.file = file
            self._candidates[key] = known
            if known.problem and now >= known.report_at:
                if file.is_wanted and self._owns(file.path):
                    self.messages.loss(file.path, f"Cannot read {file.path}: {known.problem}")
                known.problem = None

    def _examine(self, file: Listed, now: float) -> _Candidate:
        try:
            with closing(OpenFile(file.path)) as opened:
                head = opened.head()
        except FileNotFoundError:
            return _Candidate(file, now)
        except EOFError as error:  # an archive that may still be being written
            return _Candidate(file, now + SETTLE_SECS, problem=str(error))
        except UNREADABLE as error:
            return _Candidate(file, now, problem=str(error))
        if problem := why_not_text(head, self.logs.format.encoding):
            return _Candidate(file, now, problem=problem)
        return _Candidate(file, now, head if head.data and self._owns(head.family) else None)

    def _search(self, logs: list[Log], listing: dict[FileKey, Listed]) -> list[_Candidate]:
        """Files near the logs' origins that may hold them, and that are not candidates already."""
        by_folder = defaultdict(list)
        for log in logs:
            by_folder[Path(log.position.origin).parent].append(log.position)
        found: dict[FileKey, _Candidate] = {}
        for folder, positions in by_folder.items():
            inodes, oldest = {each.inode for each in positions}, min(p.mtime_ns for p in positions)
            likely_name = names.likely_names(each.origin for each in positions)
            for entry in nearby(folder):
                if entry.inode() not in inodes and not likely_name.search(entry.name):
                    continue
                path = os.path.normpath(entry.path)
                if not (stat := stat_of(path)) or (key := key_of(stat)) in self.logs.present:
                    continue
                # Renaming or copying a file sets its ctime, so an older one cannot be the log.
                is_new = key not in listing and stat.st_ctime_ns >= oldest
                if is_new or stat.st_ino in inodes:
                    with suppress(EOFError, *UNREADABLE), closing(OpenFile(path)) as opened:
                        file = Listed(path, stat, path, is_wanted=False)
                        found[key] = _Candidate(file, 0.0, opened.head(), is_listed=False)
        return list(found.values())

    def _reattach(self, due: list[Log], listing: dict[FileKey, Listed], now: float) -> None:
        candidates = [*self._candidates.values(), *self._search(due, listing)]
        for least in Match.WHOLE, Match.PART:
            missing = [log for log in self.logs.missing.values() if log.position.head.data]
            for log, candidate in self._pair(missing[::-1], candidates, least):
                size, position = log.position.size, log.position
                self.logs.attach(log, candidate.file, now)
                self._learn(position)
                self._candidates.pop(key_of(candidate.file.stat), None)
                self.sought.pop(log, None)
                self._unwatched.discard(log)
                if max(log.read_offset, position.offset, position.size) < size and position.size:
                    self.messages.loss(
                        position.path,
                        f"Lines of {position.origin} are lost: it had {size:,} bytes, and its "
                        f"copy {position.path} has only {position.size:,}.",
                    )

    def _pair(
        self, logs: list[Log], candidates: list[_Candidate], least: Match
    ) -> Iterator[tuple[Log, _Candidate]]:
        """Give each log the best file that has its content, and no file to two logs."""
        by_family, by_inode = defaultdict(list), defaultdict(list)
        for log in logs:
            by_family[log.position.family].append(log)
            if not log.position.head.has_line:  # its file's family may have changed since
                by_inode[log.position.inode].append(log)
        pairs = []
        for each in candidates:
            if not each.head or key_of(each.file.stat) in self.logs.present:
                continue
            for log in by_family[each.head.family] + by_inode[each.file.stat.st_ino]:
                kind = relation(each.file, log.position, each.is_listed)
                if kind is None and each.copy_of is log:
                    kind = Relation.COPY
                if kind is not None and (least is Match.WHOLE or _may_be_partial(each, log, kind)):
                    # Of logs that begin alike, the longest has the best claim to a file.
                    known = max((mark.end for mark in log.position.marks), default=0)
                    stat = each.file.stat
                    order = -stat.st_size if kind is Relation.COPY else stat.st_mtime_ns
                    is_archive = names.is_compressed(each.file.path)
                    pairs.append(((kind, -known, order, is_archive), log, each))
        taken: set[Log | FileKey] = set()
        for _, log, each in sorted(pairs, key=lambda pair: pair[0]):
            key = key_of(each.file.stat)
            if log not in taken and key not in taken and _holds(each, log, least):
                taken |= {log, key}
                yield log, each

    def _begin_logs(self, now: float) -> None:
        waiting = [c for c in self._candidates.values() if c.file.is_wanted and not c.copy_of]
        if not any(each.head for each in waiting):
            return
        by_family, new = defaultdict(list), set()
        for log in self.logs.present.values():
            by_family[log.position.family].append(log)
        for each in sorted(waiting, key=_originals_first):
            if not (head := each.head):
                continue
            try:
                originals = (x for x in by_family[head.family] if self._is_copy(each, x, x in new))
                each.copy_of = next(originals, None)
            except _Undecided:
                continue
            if not each.copy_of:
                new.add(log := self.logs.begin(each.file, head, now))
                by_family[head.family].append(log)
                del self._candidates[key_of(each.file.stat)]
            elif not names.is_compressed(each.file.path):
                original = each.copy_of.position.path
                self.messages.warn(f"Not reading {each.file.path}: it is a copy of {original}")

    def _is_copy(self, candidate: _Candidate, log: Log, is_new_log: bool) -> bool:
        """Raises `_Undecided` if rotation is under way."""
        file, head, position = candidate.file, candidate.head, log.position
        assert head and log.stat
        is_successor = not log.stat.st_nlink and relation(file, position, True) is not None
        if is_successor and _holds(candidate, log, Match.WHOLE):
            raise _Undecided  # the log will go on in this file, once its deleted one is quiet
        if not may_be_copy(file.path, head, position, is_new_log):
            return False
        try:
            with closing(OpenFile(file.path)) as opened:
                original = self.logs.open_file(log)
                if not original or key_of(opened.stat()) != key_of(file.stat):
                    raise _Undecided
                is_copy = bool(log.match(opened, head)) and opened.is_prefix_of(original)
                if not log.is_still_in(original):
                    raise _Undecided
                return is_copy
        except FileNotFoundError:
            raise _Undecided from None
        except (EOFError, *UNREADABLE):  # the reader reports it
            return False

    def _report_loss(self, log: Log) -> None:
        position = log.position
        was_unwatched = log in self._unwatched
        self._unwatched.discard(log)
        if position.host != self.logs.host:
            return
        read = max(log.read_offset, position.offset, position.fragment)
        size = max([position.size, *(each.end for each in position.marks)])
        gone = f"{position.path} was deleted, truncated or moved away, and no readable copy is near"
        if not log.cursor.finished and (size > read or names.is_compressed(position.path)):
            self.messages.loss(
                position.path, f"Lines are lost: {gone}. It was read only up to byte {read:,}."
            )
        elif was_unwatched and not position.rotated:
            # A file that is gone with no successor has usually been cleaned up after its last line.
            tell = self.messages.error if stat_of(position.path) else self.messages.warn
            tell(f"While the spout was down, {gone}. Any lines after byte {read:,} are lost.")


def _change_of(stat: os.stat_result) -> tuple[int, ...]:
    return *version_of(stat), stat.st_ctime_ns


def _originals_first(candidate: _Candidate) -> tuple[bool, int, int, int, str]:
    """A copy is never longer or older than its original."""
    path, stat = candidate.file[:2]
    return names.is_compressed(path), -stat.st_size, stat.st_mtime_ns, len(path), path


def _may_be_partial(candidate: _Candidate, log: Log, kind: Relation) -> bool:
    """Whether the file may stand for the log even if it lacks the last lines."""
    file = candidate.file
    is_named = kind is Relation.COPY and names.is_named_after(file.path, log.position.origin)
    return candidate.copy_of is log or (file.is_wanted and (is_named or kind is Relation.ROTATED))


def _holds(candidate: _Candidate, log: Log, least: Match) -> bool:
    """If the file holds only a part of the log and that is enough, the log is shortened to it."""
    assert candidate.head
    with suppress(*UNREADABLE), closing(OpenFile(candidate.file.path)) as file:
        if key_of(file.stat()) == key_of(candidate.file.stat):
            match = log.match(file, candidate.head)
            if match is least is Match.PART:
                log.shorten(file, candidate.head)
            return match >= least
    return False
