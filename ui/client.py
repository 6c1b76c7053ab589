"""The Nimbus client of the UI, and of `squall top`, `logs` and `tap`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import msgspec
from thriftpy2.thrift import TApplicationException

from squall.cluster.host.log_query import LogQuery, Positions
from squall.cluster.net.tls import client_tls
from squall.cluster.protocol import questions
from squall.cluster.protocol.questions import (
    ClusterState,
    JobState,
    Logs,
    Points,
    Samples,
    TopologyState,
)
from squall.cluster.settings.keys import ClusterSettings
from squall.stream.errors import SquallError
from squall.thrift.client import LOST, open_nimbus
from squall.thrift.codec import TURNED_AWAY, UNAVAILABLE
from squall.thrift.idl import storm

POLL_SECS = 0.5  # the time between polls for new log lines and tuples
_CALL_MILLIS = 15_000  # longer than a follower waits for an election
T = TypeVar("T")


class NimbusDownError(SquallError):
    """No leading Nimbus answers. A later attempt may succeed."""


class NotFoundError(SquallError):
    """The topology, component or supervisor does not exist."""


class Nimbus:
    """A connection to Nimbus. `thrift` has Storm's calls, and the methods are Squall's queries."""

    def __init__(self, thrift: Any) -> None:
        self.thrift = thrift

    def ask(self, question: questions.Question, answer: type[T]) -> T:
        try:
            encoded = msgspec.msgpack.encode(question)
        except UnicodeEncodeError as error:
            raise SquallError(f"{error.object!a} is not UTF-8") from None
        return msgspec.msgpack.decode(self.thrift.ask(encoded), type=answer)

    def cluster(self) -> ClusterState:
        return self.ask(questions.Look(), ClusterState)

    def topology(self, id_or_name: str) -> TopologyState:
        try:
            return self.ask(questions.Look(id_or_name), ClusterState).topologies[0]
        except storm.NotAliveException as error:
            raise NotFoundError(error.msg) from None

    def ended(self, id_or_name: str) -> JobState | None:
        """How the topology has ended, or None while it runs. It must be one that Nimbus knows."""
        with suppress(NotFoundError):
            self.topology(id_or_name)
            return None
        return self.ask(questions.AskJob(id_or_name), JobState)

    def scaling(self, id_or_name: str) -> questions.Scaling:
        return self.ask(questions.AskScaling(id_or_name), questions.Scaling)

    def history(self, topology: str, component: str | None, seconds: float) -> Points:
        return self.ask(questions.AskHistory(topology, component, seconds), Points)


@contextmanager
def connect(settings: ClusterSettings) -> Iterator[Nimbus]:
    """Connect for the length of the block.

    Raise `NimbusDownError` only if Nimbus is unavailable.
    """
    seeds, tls = settings.seeds, client_tls(settings)
    with ExitStack() as stack:
        try:
            thrift = stack.enter_context(open_nimbus(seeds, _CALL_MILLIS, tls))
        except SquallError as error:
            raise NimbusDownError(str(error)) from None
        try:
            yield Nimbus(thrift)
        except storm.NotAliveException as error:
            raise NotFoundError(error.msg) from None
        except LOST as error:
            hint = "" if isinstance(error, TimeoutError) else f" {TURNED_AWAY}"
            raise NimbusDownError(f"Nimbus has stopped answering.{hint}") from None
        except TApplicationException as error:
            leaderless = error.type == UNAVAILABLE
            raise (NimbusDownError if leaderless else SquallError)(str(error)) from None


class LogFollower:
    """The first poll returns the newest log lines. Each later poll returns those written since."""

    _MOST_AT_A_TIME = 5000

    def __init__(self, query: LogQuery, positions: dict[str, Positions] | None = None) -> None:
        self._query = query
        self._positions = positions or {}

    def poll(self, nimbus: Nimbus) -> Logs:
        most = self._MOST_AT_A_TIME if self._positions else self._query.most
        query = msgspec.structs.replace(self._query, most=most)
        logs = nimbus.ask(questions.AskLogs(query, self._positions), Logs)
        self._positions = logs.positions
        return logs


class TapFollower:
    """Samples a component's tuples. Nimbus ends the tap soon after the polls stop."""

    def __init__(self, topology: str, component: str, stream: str | None) -> None:
        self._question = questions.AskTap(topology, component, stream, None)

    def poll(self, nimbus: Nimbus) -> Samples:
        samples = nimbus.ask(self._question, Samples)
        self._question = msgspec.structs.replace(self._question, after=samples.until)
        return samples
