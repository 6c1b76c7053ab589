"""Calls whose arguments and answer are all text, as DRPC's are, without thriftpy2.

Its safe reader is pure Python, and took a third of a DRPC server's time. Whatever is not such a
call in its usual form is left to thriftpy2, which also reports what is wrong with a bad one.
"""

from struct import Struct
from struct import error as ShortError

from thriftpy2.thrift import TMessageType, TType

_VERSION = 0x8001 << 16
_START, _SEQUENCE, _FIELD = Struct(">II"), Struct(">i"), Struct(">bhI")


def read_call(body: bytes) -> tuple[str, int, list[str]] | None:
    """The name, sequence number and arguments, if those are strings numbered from 1."""
    try:
        kind, length = _START.unpack_from(body)
        at = _START.size + length
        name, (sequence,) = body[_START.size : at].decode(), _SEQUENCE.unpack_from(body, at)
        at += _SEQUENCE.size
        arguments: list[str] = []
        while body[at] != TType.STOP:
            field_type, number, length = _FIELD.unpack_from(body, at)
            if field_type != TType.STRING or number != len(arguments) + 1:
                return None
            at += _FIELD.size + length
            arguments.append(body[at - length : at].decode())
    except (ShortError, IndexError, UnicodeDecodeError):
        return None
    return (name, sequence, arguments) if kind == _VERSION | TMessageType.CALL else None


def reply(name: str, sequence: int, answer: str) -> bytes:
    """The whole frame."""
    label, text = name.encode(), answer.encode()
    start = _START.pack(_VERSION | TMessageType.REPLY, len(label)) + label
    body = start + _SEQUENCE.pack(sequence) + _FIELD.pack(TType.STRING, 0, len(text)) + text + b"\0"
    return len(body).to_bytes(4) + body
