"""What is stored of one stripe of a file, and how a file is known to be still the same."""

from typing import Any

from msgspec import Struct

from squall.connectors.files.open_file import SAMPLE_BYTES, Checksum
from squall.connectors.formats.names import FileFormat

RANGE_BYTES = 1 << 18  # stored offsets depend on it


class Position(Struct, omit_defaults=True):
    """The names of the fields are stored too."""

    path: str
    first_task: int  # a hash of the file's first path. The stripes go to the tasks from there on.
    number: int  # -1 if the task has no stripe of this file, and only keeps track of its name
    stripes: int

    # The file, when it was last examined.
    format: FileFormat = "text"
    inode: int = 0
    size: int = 0
    stamp: str = ""
    samples: list[Checksum] = []  # of its first and last bytes
    is_plain: bool = True  # its offsets are those of its text: it is not compressed or transcoded
    gone_at: float = 0.0

    # How far it has been read.
    offset: int = 0  # where the next record starts. For Parquet, that record's index.
    line: int = 1
    fragment: int = 0  # where that record ended, if it has been emitted without a line end
    head_bytes: int = 0  # in which a CSV file's layout was found
    read_size: int = 0  # the file's size when it was last read to its end
    end: int = 0  # the size up to which it may be read
    problem: str = ""  # that has been set aside as a dead letter

    @property
    def readers(self) -> int:
        """How many of the stripes share the file. The others have nothing to read."""
        if self.format == "parquet":
            return min(self.stripes, 1 + (self.size - 1) // RANGE_BYTES)
        # A stripe passes through the whole text, which is cheap only for a plain local file.
        return self.stripes if self.is_plain and self.inode else 1

    def rewind(self) -> None:
        self.offset = self.fragment = self.head_bytes = self.read_size = self.end = 0
        self.line, self.problem = 1, ""


def _sample(file: Any, end: int) -> Checksum:
    start = max(0, end - SAMPLE_BYTES)
    file.seek(start)
    return Checksum.of(file.read(end - start), end)


def samples_of(file: Any, size: int) -> list[Checksum]:
    return [_sample(file, min(size, SAMPLE_BYTES)), _sample(file, size)]


def matches(file: Any, samples: list[Checksum]) -> bool:
    """Whether the file still has what it had. Its own position is kept."""
    offset = file.tell()
    is_same = all(_sample(file, each.end) == each for each in samples)
    file.seek(offset)
    return is_same
