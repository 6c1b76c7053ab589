"""Options for the connections that Squall's processes make and accept."""

import socket
import struct

CONNECT_SECS = 5.0
# Without these, a connection across a broken network lingers for a quarter of an hour, or for ever.
_UNACKNOWLEDGED_MILLIS = 10_000
_IDLE_SECS = 5
# For clients, whose networks may be worse than the cluster's.
_CLIENT_UNACKNOWLEDGED_MILLIS = 300_000
_CLIENT_IDLE_SECS = 60
_LAST_DATA = struct.Struct("=44xI4xI")  # of Linux's tcp_info: milliseconds since sent, and received


def tune(
    sock: socket.socket, patience_millis: int = _UNACKNOWLEDGED_MILLIS, idle_secs: int = _IDLE_SECS
) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience_millis)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle_secs)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, idle_secs)


def tune_listener(sock: socket.socket) -> None:
    """What it accepts inherits this, so that a peer which has vanished does not keep its place."""
    tune(sock, _CLIENT_UNACKNOWLEDGED_MILLIS, _CLIENT_IDLE_SECS)


def silence(sock: socket.socket) -> float:
    """Seconds since data last went either way. The kernel keeps count, so no read or write pays."""
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA.size)
    millis: int = min(_LAST_DATA.unpack(info))
    return millis / 1000
