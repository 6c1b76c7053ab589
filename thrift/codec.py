"""Thrift messages in frames, encoded and decoded by thriftpy2."""

import io
from typing import Any

from thriftpy2.protocol.binary import TBinaryProtocol
from thriftpy2.protocol.cybin.cybin import TCyBinaryProtocol
from thriftpy2.thrift import TApplicationException, TMessageType
from thriftpy2.transport.memory.cymemory import TCyMemoryBuffer

LENGTH_BYTES = 4
# Squall's own type of TApplicationException. It means that the same call may succeed later.
UNAVAILABLE = 503
TURNED_AWAY = (
    "A server turns away hosts that are not in its squall.trusted.networks and, if it has TLS, "
    "clients without a certificate of its cluster (squall.tls.dir)."
)


def check_first_bytes(reply: bytes) -> None:
    """Raise if the reply is HTTP, which would otherwise look like the start of a huge frame."""
    if reply.startswith(b"HTTP"):
        raise ConnectionError("That port speaks HTTP, and not Thrift.")


class _Frame(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        """Raise on a short read. thriftpy2 would otherwise skip billions of missing items."""
        data = io.BytesIO.read(self, size)
        if len(data) != size:
            raise EOFError("the frame ends early")
        return data


def reader(body: bytes) -> Any:
    """A protocol that reads one frame's body. The Cython protocol would read past its end."""
    return TBinaryProtocol(_Frame(body), strict_read=False, strict_decode=True)


def framed(name: str, kind: int, sequence: int, content: Any) -> bytes:
    stream = TCyMemoryBuffer()
    protocol = TCyBinaryProtocol(stream)
    protocol.write_message_begin(name, kind, sequence)
    protocol.write_struct(content)
    body: bytes = stream.getvalue()
    return len(body).to_bytes(LENGTH_BYTES) + body


def serialized(content: Any) -> bytes:
    """A struct by itself, as Storm stores one."""
    stream = TCyMemoryBuffer()
    TCyBinaryProtocol(stream).write_struct(content)
    data: bytes = stream.getvalue()
    return data


def reply(name: str, sequence: int, result: Any) -> bytes:
    failed = isinstance(result, TApplicationException)
    return framed(name, TMessageType.EXCEPTION if failed else TMessageType.REPLY, sequence, result)


def read_reply(body: bytes, result: Any) -> Any:
    """Fill in and return `result`, unless the server has sent a `TApplicationException`."""
    protocol = reader(body)
    if protocol.read_message_begin()[1] == TMessageType.EXCEPTION:
        result = TApplicationException()
    protocol.read_struct(result)
    return result
