"""Matches DRPC requests with the spouts that serve them, and results with their callers. No IO.

A request waits in its function's queue until a spout takes it. Squall's spouts subscribe and grant
credit, and requests are pushed to them round-robin while they have credit left. Thrift pollers call
`fetch` instead.

A request is handed out at most once, because it may have side effects. Its caller gets exactly one
answer (a result, a failure or a timeout), unless the caller has gone. Later answers for the same id
are ignored.

A request for a function that nothing serves is failed promptly. A function is *expected*, and its
requests wait, if Nimbus has a topology with it, even one that is not running. So is one that a
poller or another cluster's worker has served within the request timeout. Until Nimbus has been
heard from, every function is expected.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from math import inf
from random import randrange

from squall.cluster.settings.keys import ClusterSettings
from squall.drpc.errors import DRPCError, ErrorType

_LONGEST_NAME = 1000
_GRACE_SECS = 1.0  # for news of a topology that was just submitted, or a poller's first call
Outcome = str | DRPCError


@dataclass(eq=False, slots=True)
class Subscriber:
    """One spout task, on one connection."""

    function: str
    push: Callable[[str, str], None]  # takes a request's id and arguments
    granted: int = 0  # its credit: the total number of requests that it may be sent
    pushed: int = 0


@dataclass(eq=False, slots=True)
class Request:
    """A call that has not been answered yet."""

    id: str
    function: "_Function"
    arguments: str
    size: int
    deadline: float
    answer: Callable[[Outcome], None]
    taken: bool = False
    holder: Subscriber | None = None  # the spout task that took it, until its tree completes
    completed: bool = False


@dataclass(eq=False)
class _Function:
    """A function's queue and subscribers. It exists only while it has requests or subscribers."""

    name: str
    open: int = 0
    queue: OrderedDict[str, Request] = field(default_factory=OrderedDict)
    # In round-robin order, the next first.
    subscribers: list[Subscriber] = field(default_factory=list)
    polled: bool = False


class Broker:
    """Every open request of one DRPC server."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._functions: dict[str, _Function] = {}
        # In order of arrival, which is also the order of deadlines.
        self._requests: OrderedDict[str, Request] = OrderedDict()
        self._queued_bytes = 0
        self._declared: frozenset[str] | None = None  # by the cluster's topologies
        self._served_at: OrderedDict[str, float] = OrderedDict()  # of other functions, oldest first
        # Ids start at a random number, so that a late result meant for another server, or for this
        # one before a restart, matches no request.
        self._last_id = randrange(10**17, 9 * 10**17)

    @property
    def open_requests(self) -> int:
        return len(self._requests)

    def declare(self, functions: frozenset[str]) -> None:
        """These are all the functions of the cluster's topologies."""
        self._declared = functions
        for name in functions:
            self._served_at.pop(name, None)

    def _note_served(self, name: str, now: float) -> None:
        if name not in (self._declared or ()) and len(name) <= _LONGEST_NAME:
            self._served_at[name] = now
            self._served_at.move_to_end(name)
            if len(self._served_at) > self._settings.drpc_max_functions:
                self._served_at.popitem(last=False)

    def _is_expected(self, name: str, now: float) -> bool:
        was_served = now - self._served_at.get(name, -inf) < self._settings.drpc_timeout
        return self._declared is None or name in self._declared or was_served

    def submit(
        self, name: str, arguments: str, answer: Callable[[Outcome], None], now: float
    ) -> Request:
        """Queue a request. `answer` is called once, later, unless the request is dropped."""
        function = self._functions.get(name)
        size = len(arguments)
        if refusal := self._refusal(name, function, size):
            raise DRPCError(ErrorType.INTERNAL_ERROR, f"Request refused: {refusal}")
        function = function or self._function(name)
        self._last_id += 1
        deadline = now + self._settings.drpc_timeout
        request = Request(str(self._last_id), function, arguments, size, deadline, answer)
        self._requests[request.id] = function.queue[request.id] = request
        function.open += 1
        self._queued_bytes += size
        self._dispatch(function)
        return request

    def _refusal(self, name: str, function: _Function | None, size: int) -> str | None:
        settings = self._settings
        if function is None and len(name) > _LONGEST_NAME:
            return f"a function's name may have {_LONGEST_NAME:,} characters"
        if function is None and len(self._functions) >= settings.drpc_max_functions:
            return f"{len(self._functions):,} other functions are in use (drpc.max.functions)"
        if function and function.open >= settings.drpc_max_requests:
            return f"{function.open:,} are waiting for [{name}] (drpc.max.requests)"
        # One function's backlog must not block another whose queue is empty.
        keeping_up = function and function.subscribers and not function.queue
        if self._queued_bytes + size > settings.drpc_max_queued_bytes and not keeping_up:
            return f"{self._queued_bytes:,} bytes are queued (drpc.max.queued.bytes)"
        return None

    def _function(self, name: str) -> _Function:
        return self._functions.get(name) or self._functions.setdefault(name, _Function(name))

    def _dispatch(self, function: _Function) -> None:
        subscribers = function.subscribers
        while function.queue:
            for subscriber in subscribers:
                if subscriber.pushed < subscriber.granted:
                    break
            else:
                return
            if len(subscribers) > 1:
                subscribers.remove(subscriber)
                subscribers.append(subscriber)
            request, arguments = self._take(function)
            request.holder = subscriber
            subscriber.pushed += 1
            subscriber.push(request.id, arguments)

    def _take(self, function: _Function) -> tuple[Request, str]:
        """Remove the oldest request from the queue, for good. Storm does not retry one either."""
        _, request = function.queue.popitem(last=False)
        arguments, request.arguments, request.taken = request.arguments, "", True
        self._queued_bytes -= request.size
        return request, arguments

    def fetch(self, name: str, now: float) -> tuple[str, str] | None:
        """Give a poller the next request's id and arguments, or None if there is none."""
        self._note_served(name, now)
        function = self._functions.get(name)
        if function is None:
            return None
        function.polled = True
        if not function.queue:
            return None
        request, arguments = self._take(function)
        return request.id, arguments

    def subscribe(self, subscriber: Subscriber, now: float) -> None:
        self._note_served(subscriber.function, now)
        self._function(subscriber.function).subscribers.append(subscriber)

    def grant(self, subscriber: Subscriber, total: int) -> None:
        subscriber.granted = total
        self._dispatch(self._functions[subscriber.function])

    def leave(self, subscribers: list[Subscriber], now: float) -> None:
        for subscriber in subscribers:
            if subscriber.function in self._served_at:
                self._note_served(subscriber.function, now)
            function = self._functions[subscriber.function]
            function.subscribers.remove(subscriber)
            self._forget_if_unused(function)
        for request in [each for each in self._requests.values() if each.holder in subscribers]:
            self.fail(request.id, "the worker that had taken it is gone")

    def complete(self, request_id: str) -> None:
        """Note that its tree has completed. An unanchored tuple may still bring the result."""
        if request := self._requests.get(request_id):
            request.holder, request.completed = None, True

    def finish(self, request_id: str, outcome: Outcome) -> None:
        """Answer the request's caller. An unknown id is ignored."""
        if request := self._requests.get(request_id):
            self.drop(request)
            request.answer(outcome)

    def fail(self, request_id: str, reason: str) -> None:
        self.finish(request_id, DRPCError(ErrorType.FAILED_REQUEST, f"Request failed: {reason}"))

    def drop(self, request: Request) -> None:
        """Forget a request without answering it."""
        if self._requests.pop(request.id, None):
            function = request.function
            if function.queue.pop(request.id, None):
                self._queued_bytes -= request.size
            function.open -= 1
            self._forget_if_unused(function)

    def _forget_if_unused(self, function: _Function) -> None:
        if not (function.open or function.subscribers):
            del self._functions[function.name]

    def expire(self, now: float) -> float:
        """Answer the requests whose time is up, and return when to call again."""
        seconds = self._settings.drpc_timeout
        for request in list(takewhile(lambda each: each.deadline <= now, self._requests.values())):
            cause = _timeout_cause(request)
            text = f"Timed Out: after {seconds:g} s (drpc.request.timeout.secs), {cause}"
            self.finish(request.id, DRPCError(ErrorType.SERVER_TIMEOUT, text))
        for function in list(self._functions.values()):
            if not (function.subscribers or self._is_expected(function.name, now)):
                due = now + seconds - _GRACE_SECS
                for request in [each for each in function.queue.values() if each.deadline <= due]:
                    self.fail(request.id, f"no topology serves the function [{function.name}]")
        first = next((each.deadline for each in self._requests.values()), now + seconds)
        return min(first, now + _GRACE_SECS)

    def shut_down(self) -> None:
        for request_id in list(self._requests):
            self.finish(request_id, DRPCError(ErrorType.SERVER_SHUTDOWN, "Server Shutting Down"))


def _timeout_cause(request: Request) -> str:
    function = request.function
    if request.completed:
        return "its tuple tree has completed without a result"
    if request.taken:
        return f"the {'topology' if request.holder else 'poller'} that took it has not answered"
    if function.subscribers or function.polled:
        return f"what serves [{function.name}] is too busy to take it, or is not active"
    return f"no running worker serves the function [{function.name}]"
