"""The invocations port, which serves both Squall's workers and Thrift pollers."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import cast

from squall.cluster.net.frames import Frames, frame
from squall.cluster.net.gate import hand_over
from squall.cluster.net.sockets import tune
from squall.cluster.protocol.messages import DRPC_GREETING, DrpcNews, DrpcRequests
from squall.drpc.broker import Broker, Subscriber

_REQUESTS_A_FRAME = 64  # each request may be a megabyte


class Invocations(asyncio.Protocol):
    """Reads a connection's first bytes, and hands it to the worker or the Thrift protocol."""

    def __init__(self, broker: Broker, thrift: Callable[[], asyncio.Protocol]) -> None:
        self._broker = broker
        self._thrift = thrift
        self._start = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def silence_limit(self, idle: float, stall: float) -> float:
        return stall if self._start else idle

    def data_received(self, data: bytes) -> None:
        self._start += data
        if len(self._start) >= len(DRPC_GREETING):
            is_worker = self._start.startswith(DRPC_GREETING)
            protocol = _WorkerConnection(self._broker) if is_worker else self._thrift()
            hand_over(self._transport, protocol)
            protocol.data_received(self._start.removeprefix(DRPC_GREETING))


class _WorkerConnection(asyncio.Protocol):
    """Pushes requests to one worker's DRPC spouts, and receives their results and credit.

    A draining spout withdraws its credit and sends a pause number. The confirmation follows every
    request that was already pushed, so the spout then knows that no more will come.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._frames: Frames[DrpcNews] = Frames(DrpcNews)
        self._subscribers: dict[int, Subscriber] = {}  # by task
        self._requests: list[tuple[int, str, str]] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        tune(transport.get_extra_info("socket"))

    def connection_lost(self, error: Exception | None) -> None:
        self._broker.leave(list(self._subscribers.values()), time.monotonic())

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._frames.feed(data):
                self._on_message(message)
        except ConnectionError:
            self._transport.abort()

    def _on_message(self, message: DrpcNews) -> None:
        broker = self._broker
        for request_id, result in message.results:
            broker.finish(request_id, result.decode(errors="replace"))
        for request_id, reason in message.failures:
            broker.fail(request_id, reason)
        for request_id in message.completed:
            broker.complete(request_id)
        for task, (function, total) in message.grants.items():
            if task not in self._subscribers:
                self._subscribers[task] = Subscriber(function, partial(self._push, task))
                broker.subscribe(self._subscribers[task], time.monotonic())
            broker.grant(self._subscribers[task], total)
        if message.pauses:
            self._flush(message.pauses[-1])

    def _push(self, task: int, request_id: str, arguments: str) -> None:
        """Send the requests of one turn of the loop together, but a lone one without delay."""
        self._requests.append((task, request_id, arguments))
        if self._broker.open_requests == 1:
            self._flush()
        elif len(self._requests) == 1:
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self, pause: int = 0) -> None:
        requests, self._requests = self._requests, []
        if (requests or pause) and not self._transport.is_closing():
            for start in range(0, len(requests), _REQUESTS_A_FRAME):
                self._transport.write(
                    frame(DrpcRequests(requests[start : start + _REQUESTS_A_FRAME]))
                )
            if pause:
                self._transport.write(frame(DrpcRequests([], pause)))
