"""Framed binary Thrift over asyncio.

thriftpy2 encodes and decodes. The frames are read here, because its own servers allocate whatever
size a frame declares, drop a connection after three seconds, and leave a failed call unanswered.
"""

import asyncio
import inspect
import io
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from thriftpy2.protocol.binary import TBinaryProtocol
from thriftpy2.thrift import TApplicationException, TMessageType, TProcessor

from squall.stream.errors import SquallError
from squall.thrift.idl import missing_field

log = logging.getLogger(__name__)

_HEADER_BYTES = 256  # enough of an oversize frame to tell which call to refuse
_LINGER_SECS = 5.0


class _Frame(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        """Never short: thriftpy2 would go on skipping a list of two billion absent items."""
        data = super().read(size)
        if len(data) != size:
            raise EOFError("the frame ends early")
        return data


def _protocol(stream: io.BytesIO) -> Any:
    return TBinaryProtocol(stream, strict_read=False, strict_decode=True)


def _internal_error(text: str) -> Any:
    return TApplicationException(TApplicationException.INTERNAL_ERROR, text)


def _reply(name: str, sequence: int, result: Any) -> bytes:
    stream = io.BytesIO()
    protocol = _protocol(stream)
    failed = isinstance(result, TApplicationException)
    protocol.write_message_begin(
        name, TMessageType.EXCEPTION if failed else TMessageType.REPLY, sequence
    )
    protocol.write_struct(result)
    return stream.tell().to_bytes(4) + stream.getvalue()


class ThriftServer:
    def __init__(
        self,
        service: Any,
        handlers: Sequence[object],
        exceptions: Mapping[type[Exception], Any],
        max_frame_bytes: int,
        forward: Callable[[str, bytes], Awaitable[bytes | None]],
    ) -> None:
        """Between them, `handlers` have a method, plain or async, for each call.

        `exceptions` gives the IDL's exception for each of their errors that has one. `forward`
        sees each call's name and frame first, and may answer with a framed reply from elsewhere.
        """
        self._service = service
        self._methods = {
            name: getattr(handler, name)
            for handler in handlers
            for name in service.thrift_services
            if hasattr(handler, name)
        }
        self._exceptions = exceptions
        self._max_frame_bytes = max_frame_bytes
        self._forward = forward
        self._processor = TProcessor(service, None)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer the calls on one connection."""
        with suppress(EOFError, OSError):
            while True:
                size = int.from_bytes(await reader.readexactly(4))
                fits = size <= self._max_frame_bytes
                frame = await (reader.readexactly(size) if fits else reader.read(_HEADER_BYTES))
                protocol = _protocol(_Frame(frame))
                try:
                    name, _, sequence = protocol.read_message_begin()
                except Exception:
                    log.warning("Closed a connection that does not speak framed binary Thrift")
                    return
                if not fits:
                    await self._refuse(name, sequence, size, reader, writer)
                    return
                try:
                    reply = await self._forward(name, frame)
                except SquallError as error:
                    reply = _reply(name, sequence, _internal_error(str(error)))
                writer.write(reply or _reply(name, sequence, await self._call(name, protocol)))
                await writer.drain()

    async def _refuse(
        self,
        name: str,
        sequence: int,
        size: int,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        text = f"The request takes {size:,} bytes, and the limit is {self._max_frame_bytes:,}"
        error = TApplicationException(TApplicationException.PROTOCOL_ERROR, text)
        writer.write(_reply(name, sequence, error))
        writer.write_eof()
        # Closing with unread input would reset the connection before the client reads why.
        async with asyncio.timeout(_LINGER_SECS):
            while await reader.read(1 << 16):
                pass

    async def _call(self, name: str, protocol: Any) -> Any:
        if name not in self._methods:
            text = f"Squall does not serve {name}"
            return TApplicationException(TApplicationException.UNKNOWN_METHOD, text)
        arguments = getattr(self._service, f"{name}_args")()
        try:
            protocol.read_struct(arguments)
            if missing := missing_field(arguments):
                raise ValueError(f"the required field {missing} is unset")
        except Exception as error:
            text = f"Unreadable arguments to {name}: {error}"
            return TApplicationException(TApplicationException.PROTOCOL_ERROR, text)
        result = getattr(self._service, f"{name}_result")()
        values = [getattr(arguments, spec[1]) for spec in arguments.thrift_spec.values()]
        try:
            answer = self._methods[name](*values)
            result.success = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            declared = self._exceptions.get(type(error))
            if declared and self._processor.handle_exception(declared(str(error)), result):
                return result
            if isinstance(error, SquallError):
                return _internal_error(str(error))
            log.exception("%s failed", name)
            return _internal_error(f"Internal error processing {name}: {error!r}")
        return result
