"""Options for every connection that a Squall process makes to another."""

import socket

CONNECT_SECS = 5.0
# Without these, a connection across a broken network lingers for a quarter of an hour, or for ever.
_UNACKNOWLEDGED_MILLIS = 10_000
_IDLE_SECS = 5


def tune(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MILLIS)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _IDLE_SECS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _IDLE_SECS)
