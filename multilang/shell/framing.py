"""A child's stdout, cut into messages: JSON, then a line that says `end`.

Children also print things. Whatever is not part of a message comes out as `Stray`, and an `end`
that closes no readable message as `Garbled`. The result does not depend on how the bytes are split.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import orjson

from squall.stream.values import EXACT, may_hold_huge_integer

END = b"\nend\n"

# A line that names a message's key, or opens an object and does not close it.
_MESSAGE_START = re.compile(rb'^(?:.*"(?:command|pid)"|[ \t]*\{(?!.*\}[ \t]*$))', re.MULTILINE)
_COMMAND = re.compile(rb'"command"\s*:\s*"(?:emit|ack|fail|sync)"')
_NOTHING_MORE_ON_LINE = re.compile(r"[ \t]*(?:\n|$)")
_MAX_GUESSES = 16  # of each kind; each costs a pass over the frame
_KEPT_BYTES = 1000  # of text that is only needed to describe a garbled message


class Stray(NamedTuple):
    text: bytes


class Garbled(NamedTuple):
    text: bytes
    reason: str = "is not a JSON object with a command"
    whole: bool = True  # otherwise `text` is just its two ends

    def without_tuple(self) -> dict[str, Any]:
        """Whatever keys can be read before and after an emit's "tuple"."""
        start = self.text[_message_start(self.text) :][:_KEPT_BYTES].partition(b'"tuple"')[0]
        end = self.text[-_KEPT_BYTES:]
        # Only the bracket that closes the tuple leaves a rest that ends the message.
        rests = (b'{"tuple":[' + end[each.start() :] for each in re.finditer(rb"\]", end))
        parts: list[Any] = _parse_whole(start + b'"tuple":[]}')
        parts += next(filter(None, map(_parse_whole, rests)), [])
        return {key: value for part in parts for key, value in part.items()}


Message = dict[str, Any]
Event = Message | Stray | Garbled


class Decoder:
    def __init__(self, max_frame_bytes: int) -> None:
        self._max_frame_bytes = max_frame_bytes
        # Starts with the newline that ended the line before, so that END matches on a first line.
        self._buffer = bytearray(b"\n")
        self._in_message = False  # the buffer's first line may begin one
        self._last_stray = b""  # already passed on from the frame in the buffer
        self._oversize: bytes | None = None  # the start of a line that is being skipped

    def feed(self, data: bytes) -> list[Event]:
        if b"\r" in data:  # never part of a JSON string
            data = data.replace(b"\r", b"")
        searched = max(0, len(self._buffer) - len(END))
        self._buffer += data
        events: list[Event] = []
        end = self._buffer.rfind(END, searched)
        if end >= 0:
            frames = bytes(self._buffer[:end])
            del self._buffer[: end + len(END) - 1]
            events = self._read_frames(frames)
            self._in_message = False
        if len(self._buffer) > 1:
            if not self._in_message and b"\n" in data:
                self._release_stray_lines(events)
            if len(self._buffer) > self._max_frame_bytes:
                self._shed(events)
        return events

    def finish(self) -> list[Event]:
        """What is left when the child has gone."""
        return stray(bytes(self._buffer))

    def _read_frames(self, text: bytes) -> list[Event]:
        frames = text.split(END)
        if self._oversize is None and not may_hold_huge_integer(text):
            try:
                messages: list[Event] = list(map(orjson.loads, frames))
            except orjson.JSONDecodeError:
                pass
            else:
                if set(map(type, messages)) == {dict}:
                    self._last_stray = b""
                    return messages
        # Two `end` lines in a row share a newline, which `split` cannot give to both.
        frames = re.split(rb"\nend(?=\n|\Z)", text)
        return [event for frame in frames for event in self._read_frame(frame)]

    def _read_frame(self, frame: bytes) -> list[Event]:
        earlier, self._last_stray = self._last_stray, b""
        oversize, self._oversize = self._oversize, None
        if oversize is not None:
            ends = oversize + b" ... " + frame[-_KEPT_BYTES:]
            return [Garbled(ends, f"is longer than {self._max_frame_bytes:,} bytes", whole=False)]
        if whole := _parse_whole(frame):
            return whole
        start = _message_start(frame)
        printed, rest = frame[:start], frame[start:]
        if found := _find_message(rest.decode(errors="replace")):
            return stray(printed) + found
        culprit = rest or _last_line(printed) or earlier
        return [*stray(printed), Garbled(culprit) if culprit else Stray(b"end")]

    def _release_stray_lines(self, events: list[Event]) -> None:
        """Pass on whole lines that cannot be part of a message, without waiting for one."""
        lines = bytes(self._buffer[: self._buffer.rfind(b"\n")])
        start = _message_start(lines)
        self._in_message = start < len(lines)
        self._pass_on(start - 1 if self._in_message else start, events)

    def _pass_on(self, length: int, events: list[Event]) -> None:
        text = bytes(self._buffer[:length])
        del self._buffer[:length]
        self._last_stray = _last_line(text) or self._last_stray
        events += stray(text)

    def _shed(self, events: list[Event]) -> None:
        """Keep the buffer bounded. The frame is lost, which its `end` will report."""
        self._oversize = self._oversize or bytes(self._buffer[1:_KEPT_BYTES])
        del self._buffer[: -min(_KEPT_BYTES, self._max_frame_bytes)]


def _message_start(text: bytes) -> int:
    match = _MESSAGE_START.search(text)
    return match.start() if match else len(text)


def _last_line(text: bytes) -> bytes:
    return text.rstrip().rpartition(b"\n")[2][:_KEPT_BYTES]


def stray(text: bytes) -> list[Event]:
    lines = [line for line in text.split(b"\n") if line.strip()]
    return [Stray(b"\n".join(lines))] if lines else []


def _parse_whole(frame: bytes) -> list[Event]:
    try:
        message = EXACT.decode(frame.decode(errors="replace"))
    except (ValueError, RecursionError):
        return []
    return [message] if isinstance(message, dict) else []


def _find_message(text: str) -> list[Event]:
    """Find the message in a frame that also holds printed text, even on the same line."""
    for start in _guess_starts(text):
        try:
            message, end = EXACT.raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if ("command" in message or "pid" in message) and _NOTHING_MORE_ON_LINE.match(text, end):
            return [*_beside(text[:start].encode()), message, *_beside(text[end:].encode())]
    return []


def _beside(text: bytes) -> list[Event]:
    """Text in the same frame as a message. To log an emit and heed the ack would lose a tuple."""
    return [Garbled(text.strip(), "lacks its `end` line")] if _COMMAND.search(text) else stray(text)


def _guess_starts(text: str) -> Iterator[int]:
    key = max(text.rfind('"command"'), text.rfind('"pid"'), 0)
    line = text.rfind("\n", 0, key) + 1
    for brace in islice(re.compile(r"\{").finditer(text, line, key), _MAX_GUESSES):
        yield brace.start()
    # Printed text may hold any number of braces, but most libraries put the command first.
    yield from [text.rfind("{", line, key)] if "{" in text[line:key] else []
    above = re.compile(r"^[ \t]*\{", re.MULTILINE).finditer(text, 0, line)
    yield from [opening.end() - 1 for opening in above][: -_MAX_GUESSES - 1 : -1]
