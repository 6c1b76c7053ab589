"""Zip and tar readers whose memory use is bounded, even for a hostile archive.

The standard library's readers allocate whatever size a header declares.
"""

import io
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

MOST_ZIP_INDEX_BYTES = 64 << 20
MOST_TAR_HEADER_BYTES = 32 << 10
_MOST_GLOBAL_FIELDS = 100


class _ZipSource(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        """Limit the zip's index, which `zipfile` reads in one call. All other reads are small."""
        if size and size > MOST_ZIP_INDEX_BYTES:
            raise ValueError(f"its index is larger than {MOST_ZIP_INDEX_BYTES:,} bytes")
        return super().read(size)


class _Zip(zipfile.ZipFile):
    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        """Refuse bzip2 and LZMA, which `zipfile` expands without a bound and Java cannot read."""
        entry = name if isinstance(name, zipfile.ZipInfo) else self.getinfo(name)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{entry.filename} is neither stored nor deflated")
        if not 0 <= entry.header_offset < self.start_dir:
            raise ValueError(f"{entry.filename} lies outside it")
        return super().open(entry, *arguments, **options)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with _ZipSource(io.FileIO(path)) as file, _Zip(file) as archive:
        yield archive


class _TarSource:
    """Passes the decompressed bytes to `tarfile`, and limits the size of each header."""

    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell, self.close, self._read = file.seek, file.tell, file.close, file.read
        self.seekable = file.seekable
        self.header_room: int | None = MOST_TAR_HEADER_BYTES  # None while content is read

    def read(self, size: int) -> bytes:
        if self.header_room is not None:
            self.header_room -= size
            if size < 0 or self.header_room < 0:
                raise ValueError(f"a header is larger than {MOST_TAR_HEADER_BYTES:,} bytes")
        return self._read(size)


class Tar(tarfile.TarFile):
    """A tar reader with bounded headers. Open it with `Tar.open(fileobj=...)`."""

    def __init__(self, name: Any, mode: Any, fileobj: IO[bytes], **options: Any) -> None:
        self._source = _TarSource(fileobj)
        super().__init__(name, mode, cast(IO[bytes], self._source), **options)

    def each(self) -> Iterator[tarfile.TarInfo]:
        """Yield the members without caching them, as `tarfile` otherwise would."""
        while member := self.next():
            stored = self.offset - member.offset_data  # this differs from `size` in a sparse file
            is_sound = member.size >= 0 and 0 <= stored <= member.size + MOST_TAR_HEADER_BYTES
            if not is_sound or len(self.pax_headers) > _MOST_GLOBAL_FIELDS:
                raise ValueError(f"{member.name} has a bad header")
            self.members.clear()  # type: ignore[attr-defined]
            self._source.header_room = None
            yield member
            self._source.header_room = MOST_TAR_HEADER_BYTES
