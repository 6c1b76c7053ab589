"""Gives each line an id that depends on its file's content, and not on who read it. No IO.

A line's digest is a hash of the line and of the digest before it, so it stands for the whole file
up to there. The id is `DIGEST-END`, where END is the offset at which the line ends.

Different files can begin alike, with a header for example, and their common lines would then share
ids. So each log claims the digests of its first lines, and after those one digest for each doubling
of its length. The second log to claim a digest adds `-1` to its ids, the third `-2`, and so on,
until its next claim. Once the files differ no digest is claimed twice, and the suffix is gone.
"""

from bisect import bisect_right
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from squall.connectors.files.lines import Lines

_FIRST_LINES = 16  # longer than most headers; each claim adds about 20 bytes to a position


class Claim(NamedTuple):
    end: int
    digest: bytes
    repeat: int  # how many other logs had claimed the digest before


def chain(digest: bytes, lines: Iterable[bytes]) -> list[bytes]:
    """The given digest, followed by that of each line."""
    digests, empty = [digest], blake2b(digest_size=10)
    for line in lines:
        hasher = empty.copy()  # quicker than making one
        hasher.update(digests[-1] + line)
        digests.append(hasher.digest())
    return digests


class Claims:
    """The claims of all the logs of a task. Logs that begin alike always belong to one task."""

    def __init__(self) -> None:
        self._counts: dict[bytes, int] = {}

    def restore(self, claims: Iterable[Claim]) -> None:
        for _, digest, repeat in claims:
            self._counts[digest] = max(self._counts.get(digest, 0), repeat + 1)

    def forget(self, claims: Iterable[Claim]) -> None:
        for _, digest, repeat in claims:
            if self._counts.get(digest) == repeat + 1:
                del self._counts[digest]

    def ids(self, own: list[Claim], lines: Lines, digests: list[bytes]) -> list[str]:
        """The ids of a log's next lines. Their claims are added to the log's `own`."""
        self._claim(own, lines, digests)
        ids = [f"{digest.hex()}-{end}" for digest, end in zip(digests, lines.ends, strict=True)]
        if not any(each.repeat for each in own):
            return ids
        ends = [each.end for each in own]
        repeats = [own[max(0, bisect_right(ends, end) - 1)].repeat for end in lines.ends]
        return [f"{each}-{n}" if n else each for each, n in zip(ids, repeats, strict=True)]

    def _claim(self, own: list[Claim], lines: Lines, digests: list[bytes]) -> None:
        if own and lines.ends and lines.starts[0] < own[-1].end < lines.ends[0]:
            own.pop()  # it was made for an unfinished line, which has since gone on
        while True:
            last = own[-1].end if own else -1
            at = bisect_right(lines.ends, last if len(own) < _FIRST_LINES else 2 * last)
            if at == len(digests):
                return
            own.append(Claim(lines.ends[at], digests[at], self._counts.get(digests[at], 0)))
            self.restore(own[-1:])
