"""A blocking client for Nimbus, whose failures are errors that a user can act on."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from ssl import SSLContext, SSLError
from typing import IO, Any

from thriftpy2.protocol import TBinaryProtocolFactory
from thriftpy2.thrift import TClient, TException
from thriftpy2.transport import TFramedTransportFactory, TSocket, TTransportException

from squall.stream.errors import SquallError
from squall.thrift.codec import TURNED_AWAY, check_first_bytes
from squall.thrift.idl import storm

_CHUNK_BYTES = 307_200  # what Storm's own clients send
_CONNECT_MS, _CALL_MS = 3_000, 600_000
LOST = TTransportException, ConnectionResetError, TimeoutError, SSLError


class _Socket(TSocket):
    """Detects an HTTP reply, which thriftpy2 would read as a frame size of a gigabyte."""

    answered = False

    def write(self, buf: bytes) -> None:
        try:
            super().write(buf)  # type: ignore[no-untyped-call]
        except BrokenPipeError:
            # Callers would mistake this error for their own stdout being closed.
            raise ConnectionResetError from None

    def read(self, sz: int) -> bytes:
        data: bytes = super().read(sz)  # type: ignore[no-untyped-call]
        if not self.answered:
            try:
                check_first_bytes(data)
            except ConnectionError as error:
                raise SquallError(
                    f"No Nimbus answers at {self.host}:{self.port}. {error}"
                ) from None
            self.answered = True
        return data


@contextmanager
def open_nimbus(
    seeds: Sequence[tuple[str, int]], call_millis: int = _CALL_MS, tls: SSLContext | None = None
) -> Iterator[Any]:
    """Connect to the first seed that answers. A follower forwards calls to the leader."""
    client, connection = _connect(seeds, tls, call_millis)
    with closing(client):
        try:
            yield client
        except LOST as error:
            if connection.answered or isinstance(error, TimeoutError):
                raise SquallError("Lost the connection to Nimbus") from None
            raise SquallError(
                f"Lost the connection to Nimbus before its first answer. {TURNED_AWAY}"
            ) from None
        except TException as error:
            raise SquallError(getattr(error, "msg", None) or str(error)) from None


def _connect(
    seeds: Sequence[tuple[str, int]], tls: SSLContext | None, call_millis: int
) -> tuple[Any, _Socket]:
    tried = []
    for index, (host, port) in enumerate(seeds, start=1):
        connection: Any = _Socket(host, port, socket_timeout=_CONNECT_MS)  # type: ignore[no-untyped-call]
        transport = TFramedTransportFactory().get_transport(connection)
        client = TClient(storm.Squall, TBinaryProtocolFactory().get_protocol(transport))
        cause = ""
        try:
            transport.open()
            if tls:  # thriftpy2's own TLS socket hides why a handshake has failed
                connection.set_handle(tls.wrap_socket(connection.sock, server_hostname=host))
            # Test it with a call, because the kernel accepts connections even for a frozen Nimbus.
            if index < len(seeds):
                client.getLeader()
            connection.set_timeout(call_millis)
            return client, connection
        except SSLError as error:
            cause = f" (TLS: {getattr(error, 'verify_message', 'the handshake failed')})"
        except (TException, OSError, SquallError):
            pass
        connection.close()
        tried.append(f"{host}:{port}{cause}")
    raise SquallError(
        f"No Nimbus answers at {', '.join(tried)}. Start one with `squall dev`, "
        "or set nimbus.seeds and nimbus.thrift.port."
    )


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def upload_blob(nimbus: Any, session: str, content: IO[bytes]) -> None:
    for chunk in chunks(content):
        nimbus.uploadBlobChunk(session, chunk)
    nimbus.finishBlobUpload(session)


def upload(nimbus: Any, archive: IO[bytes]) -> str:
    """Upload an archive, and return the location to pass to `submitTopology`."""
    location: str = nimbus.beginFileUpload()
    for chunk in chunks(archive):
        nimbus.uploadChunk(location, chunk)
    nimbus.finishFileUpload(location)
    return location
