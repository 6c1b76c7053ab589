"""Options for the connections that Squall's processes make and accept."""

import socket
import struct

CONNECT_SECS = 5.0
# Without these, a connection across a broken network lingers for a quarter of an hour, or for ever.
_UNACKNOWLEDGED_MILLIS = 10_000
_IDLE_SECS = 5
# Clients get longer timeouts, because their networks may be worse than the cluster's.
_CLIENT_UNACKNOWLEDGED_MILLIS = 300_000
_CLIENT_IDLE_SECS = 60
# The fields of Linux's tcp_info that hold the milliseconds since data was last sent and received.
_LAST_DATA = struct.Struct("=44xI4xI")


def tune(
    sock: socket.socket, timeout_millis: int = _UNACKNOWLEDGED_MILLIS, idle_secs: int = _IDLE_SECS
) -> None:
    """Turn off Nagle's algorithm, and make the kernel detect a dead peer."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_millis)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle_secs)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, idle_secs)


def tune_listener(sock: socket.socket) -> None:
    """Accepted sockets inherit these options, so a vanished peer stops counting as connected."""
    tune(sock, _CLIENT_UNACKNOWLEDGED_MILLIS, _CLIENT_IDLE_SECS)


def silence(sock: socket.socket) -> float:
    """Seconds since data was last sent or received. The kernel tracks this at no cost to us."""
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA.size)
    millis: int = min(_LAST_DATA.unpack(info))
    return millis / 1000
