"""Binary Thrift over asyncio, in frames or, as Storm's TLS clients send it, without.

The frames are read here, because thriftpy2's own servers allocate whatever size a frame declares,
drop a connection after three seconds, and leave a failed call unanswered.

A connection's calls are answered one at a time, in order, and every call gets a reply, even if its
handler raises. A request over a limit gets an error reply, and then its connection is closed. Both
the size of one request and the bytes buffered over all connections are limited.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, cast

from thriftpy2.thrift import TApplicationException, TException, TProcessor, TType

from squall.stream.errors import SquallError, UnavailableError
from squall.thrift import codec, text_calls
from squall.thrift.codec import LENGTH_BYTES
from squall.thrift.extent import MOST_ITEMS, Extent, RefusedError
from squall.thrift.idl import missing_field

log = logging.getLogger(__name__)

_HEADER_BYTES = 256  # enough of an oversize frame to tell which call to refuse
_LINGER_SECS = 5.0
_UNFRAMED = 0x80  # the first byte of a message's version, and of no frame's length
_MOST_HELD_BYTES = 256 << 20  # of unfinished requests, over all connections


class Deferred:
    """An answer that a handler gives later. It is cheaper than a future."""

    __slots__ = ("abandon", "settle")
    # The server sets this, and the handler calls it with the answer or an exception.
    settle: Callable[[Any], None]
    # The handler sets this, and the server calls it if the caller disconnects before the answer.
    abandon: Callable[[], None]


class ThriftServer:
    """Dispatches the calls of one Thrift service to handler methods of the same names."""

    def __init__(
        self,
        service: Any,
        handlers: Sequence[object],
        exceptions: Mapping[type[Exception], Any],
        max_frame_bytes: int,
        forward: Callable[[str, bytes], Awaitable[bytes | None]] | None = None,
    ) -> None:
        """Each call goes to whichever of `handlers` has a method of that name.

        A method may return its answer or a `Deferred`. `exceptions` maps the methods' errors to the
        IDL's exceptions. `forward` sees each call's name and body first, and may return a framed
        reply from another server. A server with `forward` takes async methods in place of
        `Deferred` ones.
        """
        self.max_frame_bytes = max_frame_bytes
        self.max_held_bytes = max(_MOST_HELD_BYTES, 2 * max_frame_bytes)
        self.held_bytes = 0
        self.forward = forward
        self.tasks: set[asyncio.Task[None]] = set()  # these finish even if their caller disconnects
        self._service = service
        self._methods = {
            name: getattr(handler, name)
            for handler in handlers
            for name in service.thrift_services
            if hasattr(handler, name)
        }
        # For each method that takes only strings, how many.
        self.text_arguments = {
            name: len(spec)
            for name in self._methods
            for spec in [getattr(service, f"{name}_args").thrift_spec]
            if all(spec.get(each, [0])[0] == TType.STRING for each in range(1, len(spec) + 1))
        }
        self._exceptions = exceptions
        self._processor = TProcessor(service, None)

    def new_connection(self, refusal: str | None = None) -> asyncio.Protocol:
        """With a `refusal`, the first call gets that error, and the connection is closed."""
        return _Connection(self, refusal)

    def call(self, name: str, protocol: Any) -> Any:
        """Read the arguments, and run the method."""
        if name not in self._methods:
            text = f"Squall does not serve {name}"
            return TApplicationException(TApplicationException.UNKNOWN_METHOD, text)
        arguments = getattr(self._service, f"{name}_args")()
        try:
            protocol.read_struct(arguments)
            values = [getattr(arguments, spec[1]) for spec in arguments.thrift_spec.values()]
            if missing := missing_field(values):
                raise ValueError(f"the required field {missing} is unset")
        except Exception as error:
            text = f"Unreadable arguments to {name}: {error}"
            return TApplicationException(TApplicationException.PROTOCOL_ERROR, text)
        return self.run(name, values)

    def run(self, name: str, values: Sequence[Any]) -> Any:
        """Return the method's result, or the exception that it raised."""
        try:
            return self._methods[name](*values)
        except Exception as error:
            return error

    def result(self, name: str, outcome: Any) -> Any:
        """What to send for a method's answer or exception."""
        if isinstance(outcome, TApplicationException):
            return outcome
        if not isinstance(outcome, Exception):
            result = getattr(self._service, f"{name}_result")()
            result.success = outcome
            return result
        result_type = getattr(self._service, f"{name}_result", None)
        declared = self._exceptions.get(type(outcome))
        error = declared(str(outcome)) if declared else outcome
        if result_type and isinstance(error, TException):
            result = result_type()
            if self._processor.handle_exception(error, result):
                return result
        text = str(outcome)
        if isinstance(outcome, UnavailableError):
            return TApplicationException(codec.UNAVAILABLE, text)
        if not isinstance(outcome, SquallError):
            log.error("%s failed", name, exc_info=outcome)
            text = f"Internal error processing {name}: {outcome!r}"
        return TApplicationException(TApplicationException.INTERNAL_ERROR, text)


class _Connection(asyncio.Protocol):
    """One client's connection: splits its bytes into calls, and answers them in order."""

    def __init__(self, server: ThriftServer, refusal: str | None) -> None:
        self._server = server
        self._refusal = refusal
        self._held = 0  # its part of the server's `held_bytes`
        self._unframed = False
        self._extent: Extent | None = None  # of the unframed call that is coming in
        self._buffer = bytearray()
        self._busy = self._writing_paused = self._ended = self._refused = self._lost = False
        self._deferred: Deferred | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def silence_limit(self, idle: float, stall: float) -> float:
        """No limit during a call, `stall` partway through a request, and otherwise `idle`."""
        return inf if self._busy else stall if self._buffer and not self._writing_paused else idle

    def data_received(self, data: bytes) -> None:
        if not self._refused:
            self._buffer += data
            self._advance()

    def eof_received(self) -> bool:
        """Still run the calls of a client that closes without waiting, except a deferred one."""
        self._ended = True
        self._advance()
        can_stay = self._transport.can_write_eof()  # TLS has no half-closed connections
        return can_stay and self._deferred is None and not self._refused

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        self._count_held()
        if deferred := self._deferred:
            self._deferred = None
            deferred.abandon()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._advance()

    def _advance(self) -> None:
        buffer, transport, server = self._buffer, self._transport, self._server
        try:
            while not (self._busy or self._writing_paused):
                if not buffer or (body := self._take_call()) is None:
                    transport.close() if self._ended else transport.resume_reading()
                    break
                self._begin(body)
            else:
                crowded = server.held_bytes > server.max_held_bytes
                # The client is sending further calls before it has its answer.
                if len(buffer) > (0 if crowded else server.max_frame_bytes):
                    transport.pause_reading()
            if buffer or self._held:
                self._count_held()
                if buffer and server.held_bytes > server.max_held_bytes and not self._busy:
                    most = f"{server.max_held_bytes:,} bytes"
                    raise RefusedError(f"Refused: unfinished requests already hold {most}")
        except RefusedError as refusal:
            self._refuse(str(refusal))

    def _count_held(self) -> None:
        held = 0 if self._lost else len(self._buffer)
        self._server.held_bytes += held - self._held
        self._held = held

    def _take_call(self) -> bytes | None:
        """Remove and return the next call's body, or None if it is incomplete."""
        buffer, limit = self._buffer, self._server.max_frame_bytes
        self._unframed = buffer[0] == _UNFRAMED
        if self._unframed:
            self._extent = self._extent or Extent(buffer, limit)
            if (end := self._extent.size()) is None:
                return None
            body, self._extent = bytes(buffer[:end]), None
        else:
            size = int.from_bytes(buffer[:LENGTH_BYTES])
            if len(buffer) > LENGTH_BYTES and size > limit:
                raise RefusedError(f"The request takes {size:,} bytes, and the limit is {limit:,}")
            if len(buffer) < (end := LENGTH_BYTES + size):
                return None
            body = bytes(buffer[LENGTH_BYTES:end])
            if size > MOST_ITEMS:  # a smaller frame cannot hold too many items
                Extent(body, limit).size()
        if self._refusal:
            raise RefusedError(self._refusal)
        del buffer[:end]
        return body

    def _header(self, body: bytes) -> tuple[str, int, Any] | None:
        protocol = codec.reader(body)
        try:
            name, _, sequence = protocol.read_message_begin()
        except Exception:
            log.warning("Closed a connection that does not speak binary Thrift")
            self._refused = self._busy = True
            self._transport.close()
            return None
        return name, sequence, protocol

    def _refuse(self, text: str) -> None:
        start = bytes(self._buffer[0 if self._unframed else LENGTH_BYTES : _HEADER_BYTES])
        self._buffer.clear()
        self._count_held()
        if header := self._header(start):
            self._refused = self._busy = True
            error = TApplicationException(TApplicationException.PROTOCOL_ERROR, text)
            self._write(codec.reply(header[0], header[1], error))
            if self._transport.can_write_eof():
                self._transport.write_eof()
            # Closing with unread input would reset the connection before the client reads why.
            self._transport.resume_reading()
            asyncio.get_running_loop().call_later(_LINGER_SECS, self._transport.abort)

    def _begin(self, body: bytes) -> None:
        server = self._server
        call = None if server.forward else text_calls.read_call(body)
        if call and server.text_arguments.get(call[0]) == len(call[2]):
            name, sequence, arguments = call
            self._answer(name, sequence, server.run(name, arguments))
        elif header := self._header(body):
            name, sequence, protocol = header
            if server.forward:
                self._busy = True
                task = asyncio.create_task(self._forward_or_call(name, sequence, protocol, body))
                server.tasks.add(task)
                task.add_done_callback(server.tasks.discard)
            else:
                self._answer(name, sequence, server.call(name, protocol))

    def _answer(self, name: str, sequence: int, outcome: Any) -> None:
        if isinstance(outcome, Deferred):
            self._busy, self._deferred = True, outcome
            outcome.settle = partial(self._finish, name, sequence)
        else:
            self._write(self._reply(name, sequence, outcome))

    async def _forward_or_call(self, name: str, sequence: int, protocol: Any, body: bytes) -> None:
        assert self._server.forward
        try:
            if reply := await self._server.forward(name, body):
                self._resume(reply)
                return
            outcome = self._server.call(name, protocol)
            outcome = await outcome if asyncio.iscoroutine(outcome) else outcome
        except Exception as error:
            outcome = error
        self._finish(name, sequence, outcome)

    def _reply(self, name: str, sequence: int, outcome: Any) -> bytes:
        try:
            if type(outcome) is str:
                return text_calls.reply(name, sequence, outcome)
            return codec.reply(name, sequence, self._server.result(name, outcome))
        except Exception as error:  # the caller must not be left waiting
            return codec.reply(name, sequence, self._server.result(name, RuntimeError(error)))

    def _finish(self, name: str, sequence: int, outcome: Any) -> None:
        self._resume(self._reply(name, sequence, outcome))

    def _resume(self, reply: bytes) -> None:
        self._busy, self._deferred = False, None
        self._write(reply)
        if self._buffer or self._ended:  # not directly, because a handler may be calling us
            asyncio.get_running_loop().call_soon(self._advance)

    def _write(self, reply: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(reply[LENGTH_BYTES:] if self._unframed else reply)
