"""A blocking client for Nimbus, whose failures are errors that a user can act on."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import IO, Any

from thriftpy2.protocol import TBinaryProtocolFactory
from thriftpy2.rpc import make_client
from thriftpy2.thrift import TException
from thriftpy2.transport import TFramedTransportFactory, TTransportException

from squall.stream.errors import SquallError
from squall.thrift.idl import storm

_CHUNK_BYTES = 307_200  # what Storm's own clients send
_CALL_MS = 600_000


@contextmanager
def open_nimbus(hosts: Sequence[str], port: int) -> Iterator[Any]:
    with closing(_connect(hosts, port)) as client:
        try:
            yield client
        except (TTransportException, ConnectionError, TimeoutError) as error:
            raise SquallError(f"Lost the connection to Nimbus: {error}") from None
        except TException as error:
            raise SquallError(getattr(error, "msg", None) or str(error)) from None


def _connect(hosts: Sequence[str], port: int) -> Any:
    for host in hosts:
        try:
            return make_client(
                storm.Nimbus,
                host,
                port,
                proto_factory=TBinaryProtocolFactory(),
                trans_factory=TFramedTransportFactory(),
                timeout=_CALL_MS,
            )
        except TTransportException:
            continue
    tried = ", ".join(f"{host}:{port}" for host in hosts)
    raise SquallError(
        f"No Nimbus answers at {tried}. Start one with `squall dev`, "
        "or set nimbus.seeds and nimbus.thrift.port."
    )


def upload(nimbus: Any, archive: IO[bytes]) -> str:
    """Return the location to submit."""
    location: str = nimbus.beginFileUpload()
    while chunk := archive.read(_CHUNK_BYTES):
        nimbus.uploadChunk(location, chunk)
    nimbus.finishFileUpload(location)
    return location
