"""Framed binary Thrift over asyncio.

The frames are read here, because thriftpy2's own servers allocate whatever size a frame declares,
drop a connection after three seconds, and leave a failed call unanswered.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from thriftpy2.thrift import TApplicationException, TException, TProcessor

from squall.stream.errors import SquallError
from squall.thrift import codec
from squall.thrift.codec import LENGTH_BYTES
from squall.thrift.idl import missing_field

log = logging.getLogger(__name__)

_HEADER_BYTES = 256  # enough of an oversize frame to tell which call to refuse
_LINGER_SECS = 5.0


class Deferred:
    """An answer that a handler gives later, for less than a future costs."""

    __slots__ = ("abandon", "settle")
    # The server sets this, and the handler calls it with the answer or an exception.
    settle: Callable[[Any], None]
    # The handler sets this, and the server calls it if the caller goes first.
    abandon: Callable[[], None]


class ThriftServer:
    def __init__(
        self,
        service: Any,
        handlers: Sequence[object],
        exceptions: Mapping[type[Exception], Any],
        max_frame_bytes: int,
        forward: Callable[[str, bytes], Awaitable[bytes | None]] | None = None,
    ) -> None:
        """Between them, `handlers` have a method for each call: plain, async or with a `Deferred`.

        `exceptions` gives the IDL's exception for each of their errors that has one. `forward`
        sees each call's name and body first, and may answer with a framed reply from elsewhere.
        """
        self.max_frame_bytes = max_frame_bytes
        self.forward = forward
        self.tasks: set[asyncio.Task[None]] = set()  # they finish even if their caller goes
        self._service = service
        self._methods = {
            name: getattr(handler, name)
            for handler in handlers
            for name in service.thrift_services
            if hasattr(handler, name)
        }
        self._exceptions = exceptions
        self._processor = TProcessor(service, None)

    def new_connection(self) -> asyncio.Protocol:
        return _Connection(self)

    def call(self, name: str, protocol: Any) -> Any:
        """Whatever the method returns or raises."""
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
        try:
            return self._methods[name](*values)
        except Exception as error:
            return error

    def result(self, name: str, outcome: Any) -> Any:
        """What to send for a method's answer or exception."""
        if isinstance(outcome, TApplicationException):
            return outcome
        result_type = getattr(self._service, f"{name}_result", None)
        if not isinstance(outcome, Exception):
            result = getattr(self._service, f"{name}_result")()
            result.success = outcome
            return result
        declared = self._exceptions.get(type(outcome))
        error = declared(str(outcome)) if declared else outcome
        if result_type and isinstance(error, TException):
            result = result_type()
            if self._processor.handle_exception(error, result):
                return result
        text = str(outcome)
        if not isinstance(outcome, SquallError):
            log.error("%s failed", name, exc_info=outcome)
            text = f"Internal error processing {name}: {outcome!r}"
        return TApplicationException(TApplicationException.INTERNAL_ERROR, text)


class _Connection(asyncio.Protocol):
    """Calls are answered one at a time, in order."""

    def __init__(self, server: ThriftServer) -> None:
        self._server = server
        self._buffer = bytearray()
        self._busy = self._writing_paused = self._ended = self._refused = False
        self._deferred: Deferred | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._refused:
            self._buffer += data
            self._advance()

    def eof_received(self) -> bool:
        """Some clients close without waiting. Their calls still count, but for a deferred one."""
        self._ended = True
        self._advance()
        return self._deferred is None and not self._refused

    def connection_lost(self, error: Exception | None) -> None:
        if deferred := self._deferred:
            self._deferred = None
            deferred.abandon()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._advance()

    def _advance(self) -> None:
        buffer, transport = self._buffer, self._transport
        while not (self._busy or self._writing_paused):
            size = int.from_bytes(buffer[:LENGTH_BYTES])
            if len(buffer) > LENGTH_BYTES and size > self._server.max_frame_bytes:
                self._refuse(size)
                return
            if len(buffer) < LENGTH_BYTES + size:
                if self._ended:
                    transport.close()
                transport.resume_reading()
                return
            body = bytes(buffer[LENGTH_BYTES : LENGTH_BYTES + size])
            del buffer[: LENGTH_BYTES + size]
            self._begin(body)
        if len(buffer) > self._server.max_frame_bytes:  # it sends calls faster than it reads
            transport.pause_reading()

    def _header(self, body: bytes) -> tuple[str, int, Any] | None:
        protocol = codec.reader(body)
        try:
            name, _, sequence = protocol.read_message_begin()
        except Exception:
            log.warning("Closed a connection that does not speak framed binary Thrift")
            self._refused = self._busy = True
            self._transport.close()
            return None
        return name, sequence, protocol

    def _refuse(self, size: int) -> None:
        if header := self._header(bytes(self._buffer[LENGTH_BYTES:_HEADER_BYTES])):
            self._refused = self._busy = True
            limit = self._server.max_frame_bytes
            text = f"The request takes {size:,} bytes, and the limit is {limit:,}"
            error = TApplicationException(TApplicationException.PROTOCOL_ERROR, text)
            self._transport.write(codec.reply(header[0], header[1], error))
            self._transport.write_eof()
            # Closing with unread input would reset the connection before the client reads why.
            self._transport.resume_reading()
            asyncio.get_running_loop().call_later(_LINGER_SECS, self._transport.close)

    def _begin(self, body: bytes) -> None:
        header = self._header(body)
        if header is None:
            return
        name, sequence, protocol = header
        if self._server.forward:
            self._busy = True
            task = asyncio.create_task(self._forward_or_call(name, sequence, protocol, body))
            self._server.tasks.add(task)
            task.add_done_callback(self._server.tasks.discard)
            return
        outcome = self._server.call(name, protocol)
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
            return codec.reply(name, sequence, self._server.result(name, outcome))
        except Exception as error:  # the caller must not be left waiting
            return codec.reply(name, sequence, self._server.result(name, RuntimeError(error)))

    def _finish(self, name: str, sequence: int, outcome: Any) -> None:
        self._resume(self._reply(name, sequence, outcome))

    def _resume(self, reply: bytes) -> None:
        self._busy, self._deferred = False, None
        self._write(reply)
        if self._buffer or self._ended:  # not from here, which may be deep inside the handler
            asyncio.get_running_loop().call_soon(self._advance)

    def _write(self, reply: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(reply)
