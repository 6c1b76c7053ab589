"""One stripe of a file: every Nth of its ranges, which one task reads in order.

A file is known by its path, and on a disk is followed through a rename. If it still has the first
and the last kilobyte that it had, it has only grown. Otherwise it is read again from its start.
"""

from contextlib import closing
from pathlib import PurePath
from typing import Any

from squall.connectors.files.open_file import Head
from squall.connectors.files.options import FileOptions
from squall.connectors.files.ranges.listing import Entry, Lister
from squall.connectors.files.ranges.position import RANGE_BYTES, Position, matches, samples_of
from squall.connectors.files.ranges.readers import ChangedError, Step, TableReader, TextReader
from squall.connectors.files.text import codec_of, encoding_of, is_wide
from squall.connectors.formats.compression import decompressor
from squall.connectors.formats.names import format_of
from squall.stream.values import stable_hash


class Stripe:
    def __init__(self, position: Position, lister: Lister, options: FileOptions) -> None:
        self.position, self._lister, self._options = position, lister, options
        self.entry: Entry | None = None  # None while the file is not listed
        self.changed_at = 0.0
        self.failed_on: Entry | None = None  # it is not tried again until the file changes
        self.waited_for: tuple[int, bool] | None = None  # the end, and whether that was final
        self._file: Any = None
        self._reader: TextReader | TableReader | None = None
        self.rename(position.path)

    def rename(self, path: str) -> None:
        self.position.path = path
        # People see it, and it travels in the coordinator's messages, so it is short and printable.
        shown = PurePath(path).name[-48:].encode(errors="replace").decode()
        self.split_name = f"{shown}#{stable_hash([path]):x}/{self.position.number}"

    @property
    def is_examined(self) -> bool:
        known = self.position.size, self.position.stamp, self.position.inode
        return self.entry is not None and self.entry[1:4] == known

    def has_unread(self, size: int) -> bool:
        """Whether any record of a file of that size is left to this stripe."""
        position = self.position
        if size <= position.read_size or position.number < 0:
            return False
        if position.format == "parquet" or not (position.is_plain and position.inode):
            may_share = position.format == "parquet" and size > position.number * RANGE_BYTES
            return may_share or not position.number
        ranges, past = divmod(position.offset, RANGE_BYTES)
        ahead = (position.number - ranges) % position.stripes
        return position.offset + max(0, ahead * RANGE_BYTES - past) < size

    def has_begun_as(self, entry: Entry) -> bool:
        """A new file often gets the inode of one that has been deleted."""
        with closing(self._lister.open(entry)) as file:
            return self.position.size > 0 and matches(file, self.position.samples[:1])

    def examine(self) -> bool:
        """Bring the position up to date with the file. Returns False if that was replaced."""
        position, entry, options = self.position, self.entry, self._options
        assert entry
        with closing(self._lister.open(entry)) as file:
            is_back = position.gone_at and entry.stamp != position.stamp
            is_same = not is_back and matches(file, position.samples)
            head = file.read(16)
            samples = samples_of(file, entry.size)
        self.close()  # its reader may have met the file's former end
        if not is_same:
            position.rewind()
        position.size, position.stamp, position.inode = entry[1:4]
        position.samples, position.gone_at = samples, 0.0
        if not position.offset:
            named = format_of(entry.path) if options.format == "auto" else options.format
            position.format = named or ("parquet" if head.startswith(b"PAR1") else "text")
            encoding, _ = encoding_of(Head(0, head), codec_of(options.encoding))
            is_text = position.format != "parquet" and not is_wide(encoding)
            position.is_plain = is_text and not decompressor(head)
        return is_same

    def step(self, is_final: bool, takes_tables: bool, most_records: int) -> Step | None:
        """None at the end. Raises what `readers` does."""
        position = self.position
        if self._reader is None:
            assert self.entry
            self._file = file = self._lister.open(self.entry)
            if not matches(file, position.samples):
                raise ChangedError
            if position.format == "parquet":
                self._reader = TableReader(file, position, self._options, takes_tables)
            else:
                self._reader = TextReader(file, position, self._options, is_final)
        return self._reader.step(is_final, most_records)

    @property
    def bytes_done(self) -> int:
        """Roughly how far into the file it is."""
        if self.position.is_plain:
            return self.position.offset
        return self._file.tell() if self._file else 0

    @property
    def lag(self) -> int:
        """Roughly its share of the file's unread bytes."""
        size = self.position.size
        if not (self.entry and self.has_unread(size)):
            return 0
        return max(0, size - self.bytes_done) // self.position.stripes

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = self._reader = None
