"""Reading the pipes between a worker and its children, on either end."""

import os

# A busy child's pipes must outlast the worker's wait for a processor. Others keep the default,
# because the kernel limits the total for each user.
WIDE_PIPE_BYTES = 1 << 18
PIPE_BYTES = 1 << 16
_BUFFER = memoryview(bytearray(WIDE_PIPE_BYTES))


def read_pipe(descriptor: int) -> bytes:
    """For one thread only.

    `os.read` allocates all that it may return. At this size that maps and unmaps memory, which
    costs many times as much as reading a short message.
    """
    return bytes(_BUFFER[: os.readv(descriptor, [_BUFFER])])
