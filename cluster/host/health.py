"""How a daemon answers `squall health`.

It listens on a Unix socket beside its log. So a probe opens no port, needs neither a certificate
nor a token, and works only on the daemon's own host. The daemon's event loop writes the answer,
which shows that the loop is not stuck.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from squall.cluster.platform import socket_address
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

READY = "ready"
_PATIENCE_SECS = 5.0


def _path(folder: Path, daemon: str) -> Path:
    return folder / f".{daemon}.health"


@asynccontextmanager
async def answering(folder: Path, daemon: str, status: Callable[[], str]) -> AsyncIterator[None]:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            writer.write(status().encode())

    async with AsyncExitStack() as stack:
        try:
            with socket_address(_path(folder, daemon)) as address:
                stack.callback((await asyncio.start_unix_server(answer, address)).close)
            _path(folder, daemon).chmod(0o600)
        except OSError as error:  # as on a full disk, where the daemon must still start
            log.warning("`squall health` will not find this daemon: %s", error)
        yield


def ask(folder: Path, daemon: str) -> str:
    """The daemon's status. Raises if it gives none."""
    try:
        with (
            socket.socket(socket.AF_UNIX) as sock,
            socket_address(_path(folder, daemon)) as address,
        ):
            sock.settimeout(_PATIENCE_SECS)
            sock.connect(address)
            if status := sock.recv(1000).decode():
                return status
    except TimeoutError:
        raise SquallError(f"{daemon} has not answered in {_PATIENCE_SECS:g} s") from None
    except (FileNotFoundError, ConnectionError):
        pass
    raise SquallError(f"No {daemon} is running with its logs in {folder}")
