"""Follows the log files of a topology's tasks on this host."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

# From one file at a time. A terminal cannot keep up with more, and the counts would freeze.
_MOST_BYTES = 1 << 20


class Tail:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list(folders)
        self._offsets: dict[Path, int] = defaultdict(int)

    def read(self) -> list[tuple[str, str]]:
        """The new lines in order of time, each with the name of its file."""
        lines = [
            (path.stem, line)
            for folder in self._folders
            for path in sorted(folder.glob("*-*.log"))
            for line in self._new_lines(path)
        ]
        return sorted(lines, key=lambda each: each[1].split(" ", 2)[:2])

    def _new_lines(self, path: Path) -> list[str]:
        try:
            with path.open("rb") as file:
                size = file.seek(0, 2)
                offset = self._offsets[path] if self._offsets[path] <= size else 0  # rotated
                skipped = max(0, size - offset - _MOST_BYTES)
                file.seek(offset + skipped)
                if skipped:
                    skipped += len(file.readline())
                text = file.read(_MOST_BYTES)
        except FileNotFoundError:  # in the middle of a rotation
            return []
        text = text[: text.rfind(b"\n") + 1]
        self._offsets[path] = offset + skipped + len(text)
        lines = text.decode(errors="replace").split("\n")[:-1]
        if skipped and lines:
            stamp = " ".join(lines[0].split(" ", 2)[:2])
            lines.insert(0, f"{stamp} WARNING Too much to show: skipped {skipped:,} bytes")
        return lines
