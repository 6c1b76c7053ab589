"""Reading the pipes between a worker and its children, on either end."""

import os

# A busy child needs wide pipes, so that it can go on while the worker waits for a CPU. Other
# children keep the default size, because the kernel limits each user's total.
WIDE_PIPE_BYTES = 1 << 18
PIPE_BYTES = 1 << 16
_BUFFER = memoryview(bytearray(WIDE_PIPE_BYTES))
# glibc keeps freed memory up to twice the largest block that it has freed. Without this untouched
# block, each batch of large tuples would return its pages to the kernel and fault them in again.
bytes(4 << 20)


def read_pipe(descriptor: int) -> bytes:
    """Read what is available. The buffer is shared, so only one thread may call this.

    `os.read` allocates a buffer of the full size on every call. At this size that maps and unmaps
    memory, which costs many times as much as reading a short message.
    """
    return bytes(_BUFFER[: os.readv(descriptor, [_BUFFER])])
