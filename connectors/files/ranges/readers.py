"""Reads one stripe of an open file, a step at a time, and moves its position.

Text is divided into ranges of equal size, which go to the stripes in turn. A record belongs to the
range in which it starts. Each stripe passes through the whole file, since only that shows where a
quoted CSV cell ends and which line a record is on. But it decodes only its own ranges, which is
where the time goes. The ranges of a Parquet file are its row groups.
"""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple

from squall.connectors.files.open_file import SAMPLE_BYTES, Head
from squall.connectors.files.options import FileOptions
from squall.connectors.files.ranges.position import RANGE_BYTES, Position, matches
from squall.connectors.files.text import codec_of, encoding_of, is_wide, why_not_text
from squall.connectors.formats import lines
from squall.connectors.formats.compression import UNREADABLE, decompressor
from squall.connectors.formats.csv_layout import find_layout
from squall.connectors.formats.csv_rows import CsvDecoder
from squall.connectors.formats.lines import BadRecord, Decoded, Decoder, UnreadableError

_SEEK_BYTES = 1 << 20  # in one step through a compressed file
_SPARE_BYTES = 4096  # read beyond a range, for the end of its last record


class Step(NamedTuple):
    """What has been read. It is empty if the step has passed over another stripe's range."""

    records: list[Any] = []
    bad: list[BadRecord] = []
    table: Any = None
    origin: str = ""


class ChangedError(Exception):
    """The file no longer has the content that its position was made for."""


class UnfinishedError(Exception):
    """The rest can be read only when the file has grown, or is known to be complete."""


class _Text:
    """A file's text from `offset` on: decompressed, and in a superset of ASCII."""

    def __init__(self, file: Any, position: Position, encoding: str) -> None:
        self.offset, self.data, self.is_at_end = 0, b"", False
        self.error: Exception | None = None  # why the text ends early
        self._file, self._position = file, position
        file.seek(0)
        opener = decompressor(file.read(16))
        file.seek(0)
        self._read = opener(file).read1 if opener else file.read
        self._transcoder: codecs.IncrementalDecoder | None = None
        self.fill(RANGE_BYTES)
        head = Head(0, self.data[:SAMPLE_BYTES])
        if problem := why_not_text(head, encoding):
            raise UnreadableError(problem)
        self.encoding, self.start = encoding_of(head, encoding)  # `start` is after the BOM
        if is_wide(self.encoding):
            self._transcoder = codecs.getincrementaldecoder(self.encoding)("surrogatepass")
            self.data = self._transcode(self.data[self.start :])
            self.encoding, self.start = "utf-8", 0

    def _transcode(self, data: bytes) -> bytes:
        if not self._transcoder:
            return data
        try:
            return self._transcoder.decode(data).encode(errors="surrogatepass")
        except UnicodeDecodeError as error:
            raise UnreadableError(lines.not_in_encoding(error)) from None

    def fill(self, size: int) -> None:
        parts, missing = [self.data], size - len(self.data)
        while missing > 0 and not self.is_at_end:
            try:
                more = self._read(missing)
            except (EOFError, *UNREADABLE) as error:  # the bytes before it are still good
                more, self.error = b"", error
            parts.append(self._transcode(more))
            missing, self.is_at_end = missing - len(parts[-1]), not more
        # Checking after the read proves that the data was not written after a truncation.
        if self._position.inode and not matches(self._file, self._position.samples):
            raise ChangedError
        self.data = b"".join(parts)

    def drop(self, count: int) -> None:
        self.offset, self.data = self.offset + count, self.data[count:]

    def approach(self, offset: int) -> bool:
        """Move a bounded step towards the offset. Returns whether that is as far as it can go."""
        if self._position.is_plain and offset > self.offset + len(self.data):
            self.offset, self.data, self.is_at_end = self._file.seek(offset), b"", False
        if gap := offset - self.offset:
            self.fill(min(gap, _SEEK_BYTES))
            self.drop(min(gap, len(self.data)))
        return self.offset == offset or self.is_at_end


class TextReader:
    def __init__(self, file: Any, position: Position, options: FileOptions, is_final: bool) -> None:
        """`is_final` says that the file is not being written."""
        self._position, self._options = position, options
        self._text = text = _Text(file, position, codec_of(options.encoding))
        head, start = text.data[text.start : RANGE_BYTES], text.start
        settings = text.encoding, lines.newline_of(head), options.max_line_bytes
        if position.format == "csv":
            self._decoder, length = self._csv_decoder(head, settings, is_final)
            position.line += 0 if position.offset else head.count(settings[1], 0, length)
            start += length
        elif position.format == "json":
            lines.check_json_lines(head)
            self._decoder = lines.JsonDecoder(*settings)
        else:
            self._decoder = lines.TextDecoder(*settings)
        position.offset = position.offset or start

    def _csv_decoder(
        self, head: bytes, settings: tuple[str, bytes, int], is_final: bool
    ) -> tuple[Decoder, int]:
        """Also returns the length of what comes before the first record."""
        position, options, text = self._position, self._options, self._text
        encoding, newline, _ = settings
        is_all = is_final and text.is_at_end and not text.error
        is_sure = bool(position.head_bytes) or is_all or not text.is_at_end
        head = head[: position.head_bytes or (None if is_all else head.rfind(newline) + 1)]
        layout = None
        with suppress(*([] if is_sure else [UnreadableError])):
            decoded = head.decode(encoding, "surrogateescape")
            layout = find_layout(decoded, newline.decode(), options.csv)
        parts = head.split(newline, layout.lines) if layout else []
        rest = parts[-1] if layout and len(parts) > layout.lines else b""
        # What looks like a whole table may be the title of one that is still being written.
        if not is_sure and not (layout and len(layout.names) > 1 and rest):
            raise text.error or UnfinishedError
        if layout is None and not text.is_at_end:
            raise UnreadableError(f"it has no header in its first {RANGE_BYTES:,} bytes")
        if layout is None:
            raise UnfinishedError
        try:
            "".join(layout.names).encode(encoding, "surrogateescape").decode(encoding)
        except UnicodeDecodeError as error:
            raise UnreadableError(f"in its header, {lines.not_in_encoding(error)}") from None
        except UnicodeEncodeError:  # the names are those of the option `columns`
            pass
        _check_fields(options, layout.names)
        decoder = CsvDecoder(*settings, layout, options.csv)
        position.head_bytes = len(head)
        return decoder, len(head) - len(rest)

    def step(self, is_final: bool, most_records: int) -> Step | None:
        """None at the end. A record that begins before `position.end` is read whole."""
        position, text, decoder = self._position, self._text, self._decoder
        if text.offset > position.offset:  # the last line has been emitted without a line end
            return None
        if not text.approach(start := position.offset):
            return Step()
        wanted = 1 if position.fragment else RANGE_BYTES - start % RANGE_BYTES
        if position.is_plain and (wanted := min(wanted, position.end - start)) <= 0:
            return None
        text.fill(wanted + _SPARE_BYTES)
        if self._is_own_range and (found := text.data.count(decoder.newline, 0, wanted)):
            wanted = min(wanted, ceil(min(wanted, len(text.data)) / found) * most_records)
        while text.data:
            is_all = is_final and text.is_at_end and not text.error
            end = decoder.end_of(text.data, 0, min(wanted, len(text.data)) - 1, is_all)
            if end or text.is_at_end or len(text.data) > wanted + decoder.max_bytes:
                break
            text.fill(2 * len(text.data))
        else:
            if text.error:
                raise text.error
            return None
        if not (end := end or decoder.last_end(text.data)):
            return self._without_line_end(is_final)
        data = text.data[:end]
        step = self._decode(data, start + len(data.rstrip(b"\r\n")) if position.fragment else 0)
        text.drop(end)
        position.offset, position.fragment = text.offset, 0
        position.line += data.count(decoder.newline)
        return step

    def _without_line_end(self, is_final: bool) -> Step | None:
        """The next record is the last, or is too long to be kept in memory."""
        position, text, decoder = self._position, self._text, self._decoder
        data, found = text.data, text.data.find(decoder.newline, decoder.max_bytes)
        count = data.count(decoder.newline, 0, decoder.max_bytes)
        while found < 0 and not text.is_at_end:
            text.drop(len(text.data))
            text.fill(_SEEK_BYTES)
            found = text.data.find(decoder.newline)
        if found < 0 and (text.error or not is_final):
            raise text.error or UnfinishedError
        end = text.offset + (len(text.data) if found < 0 else found)
        if found < 0 and end == position.fragment:
            return None
        step = self._decode(data if found < 0 else data[: end - position.offset], end)
        text.drop(len(text.data) if found < 0 else found + 1)
        if found < 0:
            position.fragment = end
        else:
            position.offset, position.fragment = text.offset, 0
            position.line += count + 1
        return step

    @property
    def _is_own_range(self) -> bool:
        position = self._position
        return position.offset // RANGE_BYTES % position.readers == position.number

    def _decode(self, data: bytes, end: int) -> Step:
        """`end` is where the first record ends, and matters only if a part of it was emitted."""
        position, decoder = self._position, self._decoder
        if not self._is_own_range:
            return Step()
        if not position.fragment:
            decoded = decoder.decode(data, position.line)
        elif end > position.fragment:
            length = position.fragment - position.offset
            reason = f"it went on after its first {length:,} bytes had been read as the last line"
            decoded = Decoded([], [decoder.bad(data, position.line, reason)])
        else:
            return Step()
        return Step(*decoded, origin=f"the lines from {position.line:,} of {position.path}")


class TableReader:
    def __init__(self, file: Any, position: Position, options: FileOptions, takes_tables: bool):
        from squall.connectors.formats import arrow, parquet

        file.seek(0)
        if decompressor(file.read(16)):
            raise UnreadableError("it is compressed as a whole, which a Parquet file cannot be")
        self._position, self._takes_tables = position, takes_tables
        self._reader, self._records_of = parquet.ParquetReader(file), arrow.records_of
        _check_fields(options, self._reader.columns)
        self._tables = self._read(options.fields)
        self._rest: tuple[int, Any] | None = None  # of a table that was too long for one step

    def _read(self, columns: list[str] | None) -> Iterator[tuple[int, Any]]:
        """Each table with the index of its first row. One that was read before is empty."""
        position, end = self._position, 0
        for group, (rows, _) in enumerate(self._reader.groups):
            row, end = end, end + rows
            if group % position.readers == position.number and end > position.offset:
                for table in self._reader.tables(group, columns):
                    yield max(row, position.offset), table[max(0, position.offset - row) :]
                    row += len(table)

    def step(self, is_final: bool, most_records: int) -> Step | None:
        if (found := self._rest or next(self._tables, None)) is None:
            return None
        if not len(table := found[1][:most_records]):
            return Step()
        first, position, rest = found[0] + 1, self._position, found[1][len(table) :]
        position.offset = found[0] + len(table)
        self._rest = (position.offset, rest) if len(rest) else None
        origin = f"the rows from {first:,} of {position.path}"
        if self._takes_tables:
            return Step(table=table, origin=origin)
        return Step(*self._records_of(table, first), origin=origin)


def _check_fields(options: FileOptions, columns: list[str]) -> None:
    if missing := [each for each in options.fields or () if each not in columns]:
        raise UnreadableError(f"fields names {missing}, and its columns are {columns}")
