"""Options for the connections that Squall's processes make and accept."""

import socket

from squall.cluster.platform import set_dead_peer_times

CONNECT_SECS = 5.0
# Without these, a connection across a broken network lingers for a quarter of an hour, or for ever.
_UNACKNOWLEDGED_MILLIS = 10_000
_IDLE_SECS = 5
# Clients get longer timeouts, because their networks may be worse than the cluster's.
_CLIENT_UNACKNOWLEDGED_MILLIS = 300_000
_CLIENT_IDLE_SECS = 60


def tune(
    sock: socket.socket, timeout_millis: int = _UNACKNOWLEDGED_MILLIS, idle_secs: int = _IDLE_SECS
) -> None:
    """Turn off Nagle's algorithm, and make the kernel detect a dead peer."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    set_dead_peer_times(sock, timeout_millis, idle_secs)


def tune_listener(sock: socket.socket) -> None:
    """Accepted sockets inherit these options, so a vanished peer stops counting as connected."""
    tune(sock, _CLIENT_UNACKNOWLEDGED_MILLIS, _CLIENT_IDLE_SECS)
