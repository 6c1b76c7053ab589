"""The DRPC servers as a worker's tasks see them. The worker moves the bytes."""

from typing import Protocol

from squall.cluster.protocol.messages import DrpcNews, DrpcRequests
from squall.cluster.store.records import Endpoint
from squall.multilang.task import Task


class Server:
    """One connection. A new connection is a new `Server`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.news = DrpcNews()  # sent at the end of this turn
        self.granted: dict[int, int] = {}  # by task: the requests that it may have had in all
        self.received: dict[int, int] = {}
        self.pauses = self.pauses_confirmed = 0


class Spout(Protocol):
    task: Task

    def on_request(self, server: Server, request_id: str, arguments: str, now: float) -> None: ...


class Servers:
    def __init__(self) -> None:
        self.connected: dict[Endpoint, Server] = {}
        self.spouts: dict[int, Spout] = {}  # by task

    def receive(self, server: Server, message: DrpcRequests, now: float) -> None:
        for task, request_id, arguments in message.requests:
            server.received[task] = server.received.get(task, 0) + 1
            if spout := self.spouts.get(task):
                spout.on_request(server, request_id, arguments, now)
            else:
                server.news.failures.append((request_id, "its spout has moved to another worker"))
        for spout in self.spouts.values():
            spout.task.flush()
        server.pauses_confirmed = max(server.pauses_confirmed, message.pause)
