"""A DRPC load generator that uses little CPU: prebuilt Thrift frames, plain sockets, one loop."""

import selectors
import socket
import struct
import time
from contextlib import ExitStack
from itertools import cycle
from typing import NamedTuple

from harness.daemons import LOOPBACK, RoundError
from harness.topology import FUNCTION

# Each caller has arguments of its own, so a misdirected, repeated or stale answer shows.
ARGUMENTS_A_CALLER = 256
# Thrift's binary protocol.
CALL, REPLY = 0x80010001, 0x80010002
STRING, STOP = 11, b"\0"


class Calls(NamedTuple):
    latencies: list[float]  # In seconds, one for each answer.
    elapsed: float


def call(port: int, callers: int, seconds: float, timeout: float = 10) -> Calls:
    """Keep one request open for each caller for `seconds`, then wait for the last answers."""
    latencies: list[float] = []
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for number in range(callers):
            connection = stack.enter_context(socket.create_connection((LOOPBACK, port), timeout))
            selector.register(connection, selectors.EVENT_READ, _Caller(connection, number))
        began = time.perf_counter()
        for key in selector.get_map().values():
            key.data.ask()
        while selector.get_map():
            if not (ready := selector.select(timeout)):
                raise RoundError(f"waited {timeout:g} s for a DRPC answer")
            for key, _ in ready:
                caller: _Caller = key.data
                if not caller.receive():
                    continue
                now = time.perf_counter()
                latencies.append(now - caller.asked)
                if now - began < seconds:
                    caller.ask()
                else:
                    selector.unregister(key.fileobj)
        return Calls(latencies, time.perf_counter() - began)


class _Caller:
    """One connection, with one request open at a time."""

    def __init__(self, connection: socket.socket, number: int) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(None)  # With a timeout, Python polls before every send and receive.
        self._connection = connection
        self._exchanges = cycle([_exchange(number, n) for n in range(ARGUMENTS_A_CALLER)])
        self._expected = self._received = b""
        self.asked = 0.0

    def ask(self) -> None:
        request, self._expected = next(self._exchanges)
        self._received = b""
        self.asked = time.perf_counter()
        self._connection.sendall(request)

    def receive(self) -> bool:
        """Read what has arrived, and return whether the answer is now complete."""
        if not (data := self._connection.recv(4096)):
            raise RoundError("the DRPC server closed a caller's connection")
        self._received += data
        if not self._expected.startswith(self._received):
            raise RoundError(f"wrong result: {self._received!r} in place of {self._expected!r}")
        return self._received == self._expected


def _exchange(caller: int, sequence: int) -> tuple[bytes, bytes]:
    """Return a request, and the one reply that is right for it."""
    args = f"caller {caller} call {sequence}"
    return _frame(CALL, sequence, {1: FUNCTION, 2: args}), _frame(REPLY, sequence, {0: f"{args}!"})


def _frame(kind: int, sequence: int, fields: dict[int, str]) -> bytes:
    message = struct.pack(">I", kind) + _sized(b"execute") + struct.pack(">i", sequence)
    for number, text in fields.items():
        message += struct.pack(">bh", STRING, number) + _sized(text.encode())
    return _sized(message + STOP)


def _sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data
