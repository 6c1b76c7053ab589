"""Files that clients are reading, a chunk with each call."""

import uuid
from pathlib import Path
from typing import IO

from squall.stream.errors import SquallError

_CHUNK_BYTES = 512 << 10  # Java clients read frames of up to 1 MiB
_MOST_OPEN = 200  # past this the longest idle one is closed; some clients never read to the end


class Downloads:
    """A file stays open, so that a download gets one version even if the blob is updated."""

    def __init__(self, idle_secs: float) -> None:
        self._idle_secs = idle_secs
        self._open: dict[str, tuple[IO[bytes], float]] = {}  # the longest idle first

    def begin(self, path: Path, now: float) -> str:
        for session, (file, used_at) in list(self._open.items()):
            if len(self._open) >= _MOST_OPEN or now - used_at > self._idle_secs:
                file.close()
                del self._open[session]
        session = str(uuid.uuid4())
        self._open[session] = path.open("rb"), now
        return session

    def read(self, session: str, now: float) -> bytes:
        """Empty at the end."""
        if session not in self._open:
            raise SquallError(f"{session} is not a download in progress, or it has expired")
        file, _ = self._open.pop(session)
        if chunk := file.read(_CHUNK_BYTES):
            self._open[session] = file, now
        else:
            file.close()
        return chunk
