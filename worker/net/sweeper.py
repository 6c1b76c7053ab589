"""Hangs up on the connections to a worker's port that are silent, or too many.

nng has no limit for either. It keeps a peer that has vanished for ever, and one that never
finishes its TLS handshake too, of which it tells no one. So this goes to the sockets themselves.
"""

import socket
from contextlib import suppress

from squall.cluster.net.access import log_refusal
from squall.cluster.platform import accepted_sockets, silence

_SURELY_NO_WORKER_SECS = 3.0


def sweep(port: int, most: int, patience_secs: float) -> None:
    """Close silent connections, and the quietest beyond `most`. Workers send every second."""
    silences = sorted(map(silence, accepted_sockets(port)))
    limit, reason = patience_secs, f"it was silent for {patience_secs:g} s on the worker's port"
    if len(silences) > most and silences[most] < limit:
        limit = max(silences[most], _SURELY_NO_WORKER_SECS)
        reason = f"the worker's port has over {most:,} connections"
    for sock in accepted_sockets(port) if silences and silences[-1] >= limit else ():
        with suppress(OSError):
            if silence(sock) >= limit:
                log_refusal(sock.getpeername()[0], reason)
                sock.shutdown(socket.SHUT_RDWR)
