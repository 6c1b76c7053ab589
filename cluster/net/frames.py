"""How Squall's own messages are framed on a socket or a pipe."""

import struct
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

_LENGTH = struct.Struct(">I")
# One message holds all of a supervisor's topologies, each as large as a Thrift frame.
MAX_FRAME_BYTES = 256 << 20
# msgspec raises the last two for text that is not UTF-8, and for deep nesting.
UNDECODABLE = msgspec.DecodeError, UnicodeDecodeError, RecursionError


class Message(Struct, frozen=True, tag=True):
    """The base of all messages. The class's name is sent as the tag, so it must not change."""


def frame(message: Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(body)) + body


M = TypeVar("M", bound=Struct)


class Frames(Generic[M]):
    """Decodes length-prefixed MessagePack messages. Bad input raises `ConnectionError`."""

    def __init__(self, expected: object, most_bytes: int = MAX_FRAME_BYTES) -> None:
        self._most_bytes = most_bytes
        self._decoder: msgspec.msgpack.Decoder[M] = msgspec.msgpack.Decoder(expected)
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[M]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if end > self._most_bytes:
                raise ConnectionError("the peer does not speak Squall's protocol")
            if end > len(self._buffer):
                break
            try:
                with memoryview(self._buffer)[_LENGTH.size : end] as body:  # a slice would copy it
                    messages.append(self._decoder.decode(body))
            except UNDECODABLE as error:
                raise ConnectionError(f"unreadable message: {error}") from None
            del self._buffer[:end]
        return messages
