"""Multilang in MessagePack: the same messages, back to back with nothing between them.

Sessions write JSON and never know the difference, so a JSON child pays nothing for this.
"""

import json
import math
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgpack
import orjson

from squall.multilang.shell.framing import END, Event, stray
from squall.stream.errors import BadMessageError
from squall.stream.python_values import decode, encode_value, for_messagepack
from squall.stream.values import as_array

_KEYS = "command pid id tuple anchors stream task need_task_ids msg level name params"
# A small map and its first key. UTF-8 text is most unlikely to hold that. Some libraries give
# every map a long header, which they can fill in afterwards.
_START = re.compile(
    rb"(?:[\x81-\x8f]|(?:\xde|\xdf\0\0)\0[\x01-\x09])(?:%b)"
    % b"|".join(map(msgpack.packb, _KEYS.split()))
)
_LONGEST_START = 20
_COMMAND = re.compile(rb"command(?:[\xa3\xa4]|[\xc4\xd9][\x03\x04])(?:emit|ack|fail|sync)")
_LONGEST_LINE = 1 << 16  # of printed text that waits for its end
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]|\xca[\x7f\xff][\x80-\xff]")
_READ_BYTES = 1 << 20  # more than one read brings


def pack(frames: bytes) -> bytes:
    """The same messages as these whole JSON frames."""
    packer = msgpack.Packer(default=for_messagepack, unicode_errors="replace")
    try:
        return b"".join(map(packer.pack, decode(as_array(frames.replace(END, b"\n")))))
    except (ValueError, RecursionError) as error:
        raise BadMessageError(f"could not be sent a tuple in MessagePack ({error})") from None


class Decoder:
    """What a child prints between its messages comes out as `Stray`.

    Nothing marks the end of a message, so after a broken one there is no way on: `feed` raises
    `BadMessageError` once, and then ignores the rest.
    """

    def __init__(self, max_frame_bytes: int) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=max_frame_bytes + _READ_BYTES,
            strict_map_key=False,
            unicode_errors="replace",
            timestamp=3,  # as a datetime
        )
        self._buffer = bytearray()  # from the end of the last event
        self._offset = 0  # of its start, in the whole stream
        self._broken = False

    def feed(self, data: bytes) -> list[Event]:
        if self._broken:
            return []
        self._buffer += data
        try:
            self._unpacker.feed(data)
            events = self._read()
            if len(self._buffer) > self._max_frame_bytes:
                raise ValueError(f"it is longer than {self._max_frame_bytes:,} bytes")
        except (msgpack.UnpackException, ValueError, TypeError, OverflowError, RecursionError) as e:
            self._broken = True
            reason = str(e) or type(e).__name__
            raise BadMessageError(
                f"wrote a MessagePack message that is unreadable ({reason})"
            ) from e
        return events

    def finish(self) -> list[Event]:
        """What is left when the child has gone."""
        return [] if self._broken or _START.match(self._buffer) else stray(bytes(self._buffer))

    def _read(self) -> list[Event]:
        buffer, unpacker, done = self._buffer, self._unpacker, 0
        events: list[Any] = []
        with suppress(msgpack.OutOfData):
            while start := _START.search(buffer, done):
                if start.start() > done:
                    events += _printed(unpacker.read_bytes(start.start() - done))
                    done = start.start()
                events.append(unpacker.unpack())
                done = unpacker.tell() - self._offset
            end = max(done, buffer.rfind(b"\n", done) + 1)
            end = end if len(buffer) - end < _LONGEST_LINE else len(buffer) - _LONGEST_START
            events += _printed(unpacker.read_bytes(end - done))
            done = end
        plain = not _NOT_FINITE.search(buffer, 0, done) and _is_json(events)
        del buffer[:done]
        self._offset += done
        return events if plain else [_carried(e) if type(e) is dict else e for e in events]


def _printed(text: bytes) -> list[Event]:
    """To log an emit and heed the ack that follows would lose a tuple."""
    if _COMMAND.search(text):
        raise ValueError("its first key is not one of the protocol's, as a string")
    return stray(text)


def _is_json(value: Any) -> bool:
    try:
        return bool(orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATETIME))
    except TypeError:
        return False


def _carried(value: Any) -> Any:
    """The value as JSON would have given it, and the rest as Python components send it."""
    if isinstance(value, list | tuple):
        return list(map(_carried, value))
    if isinstance(value, dict):
        return dict(zip(map(_key, value), map(_carried, value.values()), strict=True))
    if isinstance(value, bytes | datetime) or (type(value) is float and not math.isfinite(value)):
        return orjson.Fragment(encode_value(value))
    return value


def _key(key: Any) -> str:
    if isinstance(key, bytes):
        return key.decode(errors="replace")
    return key if isinstance(key, str) else json.dumps(key)
