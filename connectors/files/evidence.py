"""Decides whether equal content is enough to take a file for a log, or for a copy of it. No IO.

Content is always compared, but it is not proof: unrelated files can share a header, and a small
file may hold nothing else. So these rules ask for a second sign, which is either the file's name or
a head that is too long to be shared by chance. Files whose paths differ only in their numbers are
members of a series, and never copies of each other.
"""

from enum import IntEnum
from pathlib import PurePath

from squall.connectors.files import names
from squall.connectors.files.listing import Listed
from squall.connectors.files.log import Position
from squall.connectors.files.open_file import Head

_MTIME_SLACK_NS = 2 * 10**9  # some compressors and file systems round a file's time down


class Relation(IntEnum):
    """What a file may be to a log that has lost its own. A log prefers the lowest."""

    SAME_INODE = 0
    ROTATED = 1
    RENAMED = 2  # the same inode under an unrelated name, which may also be a reused inode
    REPLACED = 3
    COPY = 4


def relation(file: Listed, position: Position, is_listed: bool) -> Relation | None:
    path, origin = file.path, position.origin
    if file.stat.st_ino == position.inode:
        is_same_name = names.base(path) in (names.base(origin), names.base(position.path))
        if is_same_name or names.has_usual_name(path, origin):
            return Relation.SAME_INODE
        is_unchanged = file.stat.st_mtime_ns == position.mtime_ns
        if is_listed or is_unchanged or position.head.has_several_lines:
            return Relation.RENAMED
    if path == position.path:
        return None if position.ended else Relation.REPLACED
    if path == origin:  # rotation never moves a file back
        return None
    if names.uncompressed(path) == names.uncompressed(position.path):
        return Relation.ROTATED
    if names.shape(path) == names.shape(position.path) and not position.rotated:
        return None
    if not (is_listed or _is_sure(path, position)):
        return None
    is_older = file.stat.st_mtime_ns < position.mtime_ns - _MTIME_SLACK_NS
    if names.is_numbered(path, origin) or file.origin == origin:
        return None if is_older else Relation.ROTATED
    if names.is_named_after(path, origin) or position.head.is_distinctive:
        return Relation.COPY
    return None


def _is_sure(path: str, position: Position) -> bool:
    """A file outside the globs needs more evidence, since a mistake would emit foreign lines."""
    origin = position.origin
    if names.base(path) == names.base(origin):
        return False
    is_archive = names.is_compressed(path) and names.is_named_after(path, origin)
    is_below = PurePath(path).is_relative_to(PurePath(origin).parent)
    if is_below and (is_archive or names.has_usual_name(path, origin)):
        return True
    is_shared = bool(position.claims and position.claims[-1].repeat)
    return position.head.has_several_lines and not is_shared


def may_be_copy(path: str, head: Head, position: Position, is_new_log: bool) -> bool:
    """Whether a file is a copy, given that the log's own file begins with all of its content."""
    if path == position.origin:
        return False
    if names.uncompressed(path) == names.uncompressed(position.path):
        return True
    if names.shape(path) == names.shape(position.path):
        return False
    if is_new_log and names.is_numbered(path, position.origin):
        return head.is_distinctive  # a short one is more likely an earlier file of the series
    return head.is_distinctive or names.is_named_after(path, position.origin)
