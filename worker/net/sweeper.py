"""Hangs up on the connections to a worker's port that are silent, or too many.

nng has no limit for either. It keeps a peer that has vanished for ever, and one that never
finishes its TLS handshake too, of which it tells no one. So this goes to the sockets themselves.
"""

import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from squall.cluster.net.access import log_refusal
from squall.cluster.net.sockets import silence

_SURELY_NO_WORKER_SECS = 3.0


def _accepted(port: int) -> Iterator[socket.socket]:
    """Yield duplicates of the port's sockets, so that no descriptor is reused meanwhile."""
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # nng's threads close them meanwhile
            if entry.readlink().name.startswith("socket:"):
                with socket.fromfd(int(entry.name), socket.AF_INET, socket.SOCK_STREAM) as sock:
                    is_ip = sock.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_INET
                    if is_ip and sock.getsockname()[1] == port and sock.getpeername():
                        yield sock


def sweep(port: int, most: int, patience_secs: float) -> None:
    """Close silent connections, and the quietest beyond `most`. Workers send every second."""
    silences = sorted(map(silence, _accepted(port)))
    limit, reason = patience_secs, f"it was silent for {patience_secs:g} s on the worker's port"
    if len(silences) > most and silences[most] < limit:
        limit = max(silences[most], _SURELY_NO_WORKER_SECS)
        reason = f"the worker's port has over {most:,} connections"
    for sock in _accepted(port) if silences and silences[-1] >= limit else ():
        with suppress(OSError):
            if silence(sock) >= limit:
                log_refusal(sock.getpeername()[0], reason)
                sock.shutdown(socket.SHUT_RDWR)
