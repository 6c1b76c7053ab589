"""Storm's ReturnResults, PrepareRequest and JoinResult."""

from collections import Counter
from itertools import takewhile
from random import randrange
from typing import Any

import msgspec

from squall.cluster.store.records import Endpoint
from squall.multilang.task import Task
from squall.stream.errors import BadMessageError
from squall.stream.ledger import Cause
from squall.stream.topology import Component
from squall.stream.values import encode
from squall.worker.stock.base import StockBolt, Tuple
from squall.worker.stock.drpc_servers import Servers

_RECONNECT_SECS = 5.0  # for which a result waits for a connection to its server
_LARGEST_REQUEST_ID = 2**53  # JavaScript would round a larger one


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


class _ReturnInfo(msgspec.Struct):
    id: str
    host: str
    port: int


_RETURN_INFO = msgspec.json.Decoder(_ReturnInfo)


class ReturnResults(StockBolt):
    def __init__(self, task: Task, component: Component, servers: Servers) -> None:
        super().__init__(task, component, servers)
        self._waiting: list[tuple[Tuple, _ReturnInfo]] = []

    def execute(self, tup: Tuple) -> None:
        if tup.values[1] is None:  # as on Storm
            self.ack(tup)
            return
        try:
            info = _RETURN_INFO.decode(tup.values[1])
        except (msgspec.DecodeError, TypeError, UnicodeError):
            raise BadMessageError("its second value is not return-info") from None
        if not self._send(tup, info):
            self._waiting.append((tup, info))

    def _send(self, tup: Tuple, info: _ReturnInfo) -> bool:
        """Send only to a server that the cluster knows, so that a tuple cannot pick the address."""
        server = self.servers.connected.get(Endpoint(info.host, info.port))
        if server:
            server.news.results.append((info.id, _as_text(tup.values[0]).encode(errors="replace")))
            self.ack(tup)
        return server is not None

    def pump(self, now: float) -> float:
        if self._waiting:
            self._waiting = [each for each in self._waiting if not self._send(*each)]
        return super().pump(now)

    def pulse(self, now: float) -> None:
        super().pulse(now)
        overdue = list(takewhile(lambda each: now - each[0].time > _RECONNECT_SECS, self._waiting))
        del self._waiting[: len(overdue)]
        for tup, info in overdue:
            self.task.journal.error(
                f"Has no connection to a DRPC server at {info.host}:{info.port}"
            )
            self.fail(tup)

    @property
    def drained(self) -> bool:
        return not self._waiting


class PrepareRequest(StockBolt):
    def execute(self, tup: Tuple) -> None:
        request = randrange(1, _LARGEST_REQUEST_ID)
        sent = Counter(self.emit([request, tup.values[0]], [tup]))
        sent.update(self.emit([request, tup.values[1]], [tup], "ret"))
        sent.update(self.emit([request], [tup], "id"))
        self.held.anchor([tup.id], self.task.report(request, sent, self.held.roots([tup.id])))
        self.ack(tup)


class JoinResult(StockBolt):
    def __init__(self, task: Task, component: Component, servers: Servers) -> None:
        super().__init__(task, component, servers)
        self._halves: dict[bytes, Tuple] = {}  # by request

    def _is_return(self, tup: Tuple) -> bool:
        return tup.component == self.component.argv[0]

    def execute(self, tup: Tuple) -> None:
        request = encode(tup.values[0])
        other = self._halves.setdefault(request, tup)
        if other is tup:
            return
        if self._is_return(other) == self._is_return(tup):
            raise BadMessageError("its request already has one like it")
        del self._halves[request]
        result, info = sorted([tup, other], key=self._is_return)
        try:
            self.emit([_as_text(result.values[1]), info.values[1]], [result, info])
        finally:
            self.ack(other)
        self.ack(tup)

    def pulse(self, now: float) -> None:
        """Drop a result or request whose other half has not come. Storm keeps it for ever."""
        super().pulse(now)
        oldest = now - self.task.settings.message_timeout
        if self.task.settings.timeouts:
            for request in list(takewhile(lambda r: self._halves[r].time < oldest, self._halves)):
                self.fail(self._halves.pop(request), Cause.TIMEOUT)
