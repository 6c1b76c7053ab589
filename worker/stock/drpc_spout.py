"""Storm's DRPCSpout. Servers push requests to it, as far as it has granted them."""

from squall.multilang.task import Task
from squall.stream.errors import BadMessageError
from squall.stream.ledger import Cause, Failure
from squall.stream.timing import NEVER
from squall.stream.topology import DEFAULT_STREAM, Component
from squall.stream.values import encode
from squall.worker.stock.base import Stock
from squall.worker.stock.drpc_servers import Server, Servers

_MAX_GRANTED = 256  # requests that a server may push ahead; a caller who leaves cannot recall them


class DRPCSpout(Stock):
    def __init__(self, task: Task, component: Component, servers: Servers) -> None:
        super().__init__(task, component, servers)
        self._function = component.argv[0]
        self._ledger = task.exchange.open_ledger(task.id)
        self._servers_of: dict[bytes, Server] = {}  # by request id
        servers.spouts[task.id] = self

    def on_request(self, server: Server, request_id: str, arguments: str, now: float) -> None:
        host, port = server.endpoint
        values = [arguments, encode({"id": request_id, "host": host, "port": port}).decode()]
        message_id = request_id.encode()
        self._servers_of[message_id] = server
        roots = (self._ledger.new_root(message_id),) if self.task.settings.tracking else ()
        try:
            _, edges = self.task.emit(DEFAULT_STREAM, values, None, roots)
        except BadMessageError as error:
            server.news.failures.append((request_id, str(error)))
            del self._servers_of[message_id]
            return
        if roots:
            self._ledger.open(roots[0], edges, message_id, DEFAULT_STREAM, now)
        else:
            self._ledger.decide(None, message_id, DEFAULT_STREAM, now)

    def pump(self, now: float) -> float:
        if self._ledger.verdicts:
            for failure, ids in self.task.take_verdicts(self._ledger, now):
                for request in ids:
                    news = self._servers_of.pop(request).news
                    if failure:
                        news.failures.append((request.decode(), self._describe(failure)))
                    else:
                        news.completed.append(request.decode())
        room = self._room()
        for server in self.servers.connected.values():
            self._grant(server, room)
        return NEVER

    def _room(self) -> int:
        task = self.task
        if not task.flowing or task.blocked:
            return 0
        queues = [task.exchange.queues[target] for target in task.router.forward]
        room = max([queue.limit - queue.count for queue in queues] or [_MAX_GRANTED])
        free = (task.settings.max_pending or NEVER) - self._ledger.pending
        return int(max(0, min(room, free, _MAX_GRANTED)))

    def _grant(self, server: Server, room: int) -> None:
        """Top the grant up when half is used, and take it back only to stop."""
        task = self.task.id
        received, granted = server.received.get(task, 0), server.granted.get(task)
        pausing = not self.task.flowing and granted != 0
        if pausing or granted is None or (room and granted - received <= room // 2):
            server.granted[task] = received + room if self.task.flowing else 0
            server.news.grants[task] = (self._function, server.granted[task])
            if pausing:
                server.pauses += 1
                server.news.pauses.append(server.pauses)

    def _describe(self, failure: Failure) -> str:
        bolt = f"bolt [{self.task.components.get(failure.task)}]"
        if failure.exception:
            return f"{bolt}: {self.task.journal.masked(failure.exception)}"
        timeout = self.task.settings.message_timeout
        return {
            Cause.FAILED: f"{bolt} failed it",
            Cause.CRASHED: f"{bolt} crashed or hung while it held it",
            Cause.TIMEOUT: f"it was not done within topology.message.timeout.secs, {timeout:g} s",
            Cause.LOST: "a worker of its topology was lost or moved",
            Cause.DROPPED: f"the cycle that leads to {bolt} was full",
        }[failure.cause]

    def pulse(self, now: float) -> None:
        self.task.time_out(self._ledger, now)

    def close(self) -> None:
        self._ledger.fail_older_than(NEVER, Cause.LOST)
        self.task.flowing = False
        self.pump(0.0)
        del self.servers.spouts[self.task.id]

    @property
    def drained(self) -> bool:
        """A server confirms a pause after the last request that it has pushed."""
        servers = self.servers.connected.values()
        stopped = all(
            each.granted.get(self.task.id) == 0 and each.pauses_confirmed == each.pauses
            for each in servers
        )
        return stopped and not self._ledger.pending
