"""Thrift and HTTP as bytes, for what no client library would send."""

import socket
import struct
from contextlib import closing, suppress

STRING, STRUCT, MAP, LIST = b"\x0b", b"\x0c", b"\x0d", b"\x0f"
PUSH_GREETING = b"\0SP\0\0\x50\0\0"  # how an nng push socket begins


def number(value):
    return struct.pack(">I", value)


def framed(body):
    return number(len(body)) + body


def call(name, arguments=b""):
    return b"\x80\x01\0\x01" + framed(name.encode()) + number(7) + arguments + b"\0"


def field(kind, index, value):
    return kind + struct.pack(">H", index) + value


def connect(port, seconds=30):
    return socket.create_connection(("127.0.0.1", port), seconds)


def until_closed(connection):
    """All that it receives. Raises `TimeoutError` if the peer does not hang up."""
    data = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(1 << 16):
            data += chunk
    return data


def first_answer(port, data):
    with closing(connect(port)) as connection, suppress(ConnectionError):
        connection.sendall(data)
        return connection.recv(1 << 16)
    return b""
