"""A blocking client for Nimbus, whose failures are errors that a user can act on."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

from thriftpy2.protocol import TBinaryProtocolFactory
from thriftpy2.thrift import TClient, TException
from thriftpy2.transport import TFramedTransportFactory, TSocket, TTransportException

from squall.stream.errors import SquallError
from squall.thrift.idl import storm

_CHUNK_BYTES = 307_200  # what Storm's own clients send
_CONNECT_MS, _CALL_MS = 3_000, 600_000


@contextmanager
def open_nimbus(seeds: Sequence[tuple[str, int]], call_millis: int = _CALL_MS) -> Iterator[Any]:
    """Any Nimbus will do, because followers pass calls on to the leader."""
    with closing(_connect(seeds, call_millis)) as client:
        try:
            yield client
        except (TTransportException, ConnectionResetError, TimeoutError):
            raise SquallError("Lost the connection to Nimbus") from None
        except TException as error:
            raise SquallError(getattr(error, "msg", None) or str(error)) from None


def _connect(seeds: Sequence[tuple[str, int]], call_millis: int) -> Any:
    for index, (host, port) in enumerate(seeds, start=1):
        connection = TSocket(host, port, socket_timeout=_CONNECT_MS, connect_timeout=_CONNECT_MS)
        transport = TFramedTransportFactory().get_transport(connection)
        client = TClient(storm.Squall, TBinaryProtocolFactory().get_protocol(transport))
        with suppress(TException, OSError):
            transport.open()
            if index < len(seeds):  # the kernel accepts connections even for one that is frozen
                client.getLeader()
            connection.set_timeout(call_millis)
            return client
        connection.close()
    tried = ", ".join(f"{host}:{port}" for host, port in seeds)
    raise SquallError(
        f"No Nimbus answers at {tried}. Start one with `squall dev`, "
        "or set nimbus.seeds and nimbus.thrift.port."
    )


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def upload(nimbus: Any, archive: IO[bytes]) -> str:
    """Return the location to submit."""
    location: str = nimbus.beginFileUpload()
    for chunk in chunks(archive):
        nimbus.uploadChunk(location, chunk)
    nimbus.finishFileUpload(location)
    return location
