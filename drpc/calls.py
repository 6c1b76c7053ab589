"""Storm's two DRPC services, with a method for each Thrift call."""

import time
from functools import partial
from typing import Any

from squall.drpc.broker import Broker, Outcome
from squall.drpc.errors import DRPCError, ErrorType
from squall.thrift.idl import storm
from squall.thrift.server import Deferred


def _exception(error: DRPCError) -> Any:
    return storm.DRPCExecutionException(str(error), error.type.value)


def _settle(deferred: Deferred, outcome: Outcome) -> None:
    deferred.settle(outcome if isinstance(outcome, str) else _exception(outcome))


class DistributedRPC:
    """The service that callers use."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def execute(self, function: str | None, arguments: str | None) -> Deferred:
        deferred = Deferred()
        try:
            answer = partial(_settle, deferred)
            request = self._broker.submit(function or "", arguments or "", answer, time.monotonic())
        except DRPCError as error:
            raise _exception(error) from None
        deferred.abandon = partial(self._broker.drop, request)
        return deferred


class DistributedRPCInvocations:
    """The service that Thrift pollers, such as Storm's own DRPC spouts, use."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def fetchRequest(self, function: str) -> Any:
        request_id, arguments = self._broker.fetch(function, time.monotonic()) or ("", "")
        return storm.DRPCRequest(arguments, request_id)

    def result(self, request_id: str, result: str | None) -> None:
        self._broker.finish(request_id, result or "")

    def failRequest(self, request_id: str) -> None:
        self._broker.finish(request_id, DRPCError(ErrorType.FAILED_REQUEST, "Request failed"))

    def failRequestV2(self, request_id: str, error: Any) -> None:
        if error is None:
            self.failRequest(request_id)
            return
        kind = ErrorType(error.type) if error.type in list(ErrorType) else ErrorType.FAILED_REQUEST
        self._broker.finish(request_id, DRPCError(kind, error.msg))
