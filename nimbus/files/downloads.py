"""The files that clients are downloading, one chunk per call."""

import uuid
from pathlib import Path
from typing import IO

from squall.stream.errors import SquallError

_CHUNK_BYTES = 512 << 10  # Java clients read frames of up to 1 MiB
# Some clients never read to the end, so past this many the longest idle file is closed.
_MOST_OPEN = 200


class Downloads:
    """Keeps each file open, so that a download gets one version even if the blob is updated."""

    def __init__(self, idle_secs: float) -> None:
        self._idle_secs = idle_secs
        self._open: dict[str, tuple[IO[bytes], float]] = {}  # the longest idle first

    def begin(self, path: Path, now: float) -> str:
        for transfer_id, (file, used_at) in list(self._open.items()):
            if len(self._open) >= _MOST_OPEN or now - used_at > self._idle_secs:
                file.close()
                del self._open[transfer_id]
        transfer_id = str(uuid.uuid4())
        self._open[transfer_id] = path.open("rb"), now
        return transfer_id

    def read(self, transfer_id: str, now: float) -> bytes:
        """The next chunk, which is empty at the end of the file."""
        if transfer_id not in self._open:
            raise SquallError(f"{transfer_id} is not a download in progress, or it has expired")
        file, _ = self._open.pop(transfer_id)
        if chunk := file.read(_CHUNK_BYTES):
            self._open[transfer_id] = file, now
        else:
            file.close()
        return chunk
