"""The session of a bolt that takes part in gathering DRPC requests.

Its counts end with the session, so a restarted child never finishes a request that it forgot.
"""

from itertools import count, takewhile
from random import getrandbits
from typing import Any

from squall.multilang.shell.bolt import ShellBoltSession
from squall.multilang.shell.framing import Garbled, Message
from squall.multilang.task import Task
from squall.stream.anchors import HeldInputs, Receipt
from squall.stream.batch import Batch, Roots
from squall.stream.coordination import FINISH_STREAM, REPORT_STREAM, Progress
from squall.stream.errors import BadMessageError
from squall.stream.groupings import Targets
from squall.stream.ledger import Cause
from squall.stream.timing import SYSTEM_TASK
from squall.stream.values import decode, encode


class CoordinatedSession(ShellBoltSession):
    def __init__(self, task: Task, handshake: bytes, now: float) -> None:
        super().__init__(task, handshake, now)
        assert task.part
        self._part = task.part
        self._route = self._count_and_emit
        self._requests: dict[int, Progress] = {}
        self._request_of: dict[str, int] = {}  # for the child's inputs that count
        self._finishing: set[str] = set()  # those among them that are finish tuples
        self._reports = HeldInputs(task.exchange.updates, task.id)
        self._report_ids = map(str, count())

    def pump(self, now: float, writable: bool) -> None:
        super().pump(now, writable)
        self.task.flush()  # reports that it has passed on

    def _write(self, batch: Batch, stride: int, now: float) -> None:
        if batch.stream == REPORT_STREAM:
            self._take_reports(batch, now)
            return
        super()._write(batch, stride, now)
        if self.task.components[batch.source] in self._part.sources:
            first = self._backlog.sent + 1 - len(batch.payloads)
            for tuple_id, payload in enumerate(batch.payloads, first):
                request = self._request_of[str(tuple_id)] = decode(payload)[0]
                self._progress(request)

    def _progress(self, request: int) -> Progress:
        if request not in self._requests:
            self._requests[request] = Progress(self._now)
        return self._requests[request]

    def _take_reports(self, batch: Batch, now: float) -> None:
        ids = [next(self._report_ids) for _ in batch.payloads]
        self._reports.hold(ids, batch, Receipt("", REPORT_STREAM, now))
        for report_id, payload in zip(ids, batch.payloads, strict=True):
            request, tuples = decode(payload)
            progress = self._progress(request)
            progress.reports.append(report_id)
            progress.expected += tuples
            self._check(request, progress)

    def _count_and_emit(
        self, stream: str, values: list[Any], direct: int | None, roots: Roots
    ) -> tuple[Targets, int]:
        if not self.task.router.reaches(stream, self._part.targets):
            return self.task.emit(stream, values, direct, roots)
        request = values[0] if values else None
        if type(request) is not int or request not in self._requests:
            raise BadMessageError("its first value must be the id of a request in progress")
        targets, edges = self.task.emit(stream, values, direct, roots)
        self._requests[request].sent.update(targets)
        return targets, edges

    def _fail_tuple_of(self, event: Message | Garbled, reason: str) -> None:
        """Even a refused emit without anchors must keep its request from finishing."""
        if isinstance(event, dict) and event.get("anchors") == []:
            values = event.get("tuple")
            request = values[0] if isinstance(values, list) and values else None
            inputs = [key for key, each in self._request_of.items() if each == request]
            event = event | {"anchors": inputs or None}
        super()._fail_tuple_of(event, reason)

    def _on_ack(self, message: Message) -> None:
        tuple_id = str(message.get("id"))
        request = self._request_of.pop(tuple_id, None)
        progress = self._requests.get(request) if request and tuple_id in self._held else None
        finishes = tuple_id in self._finishing
        self._finishing.discard(tuple_id)
        if request and progress and finishes:
            self._report(request, self._held, [tuple_id])
        super()._on_ack(message)
        if request and progress and not finishes:
            progress.acked += 1
            self._check(request, progress)

    def _check(self, request: int, progress: Progress) -> None:
        if not progress.is_finished(self._part):
            return
        if self.task.settings.gathers:
            roots, edge = self._reports.roots(progress.reports), getrandbits(64)
            self._reports.anchor(progress.reports, edge)
            finish = Batch(
                SYSTEM_TASK, self.task.id, FINISH_STREAM, [encode([request])], [roots], [edge]
            )
            super()._write(finish, 1, self._now)
            self._request_of[str(self._backlog.sent)] = request
            self._finishing.add(str(self._backlog.sent))
        else:
            self._report(request, self._reports, progress.reports)
        for report_id in progress.reports:
            self._reports.ack(report_id)

    def _report(self, request: int, held: HeldInputs, anchors: list[str]) -> None:
        sent = self._requests.pop(request).sent
        held.anchor(anchors, self.task.report(request, sent, held.roots(anchors)))

    def pulse(self, now: float) -> None:
        """Forget the requests that have failed. By now their trees have too."""
        super().pulse(now)
        oldest = now - self.task.settings.message_timeout
        if self.task.settings.timeouts:
            for request in list(
                takewhile(lambda r: self._requests[r].since < oldest, self._requests)
            ):
                for report_id in self._requests.pop(request).reports:
                    self._reports.fail(report_id, Cause.TIMEOUT)
        self._request_of = {k: each for k, each in self._request_of.items() if k in self._held}
        self._finishing.intersection_update(self._request_of)

    def close(self) -> None:
        super().close()
        for progress in self._requests.values():
            for report_id in progress.reports:
                self._reports.fail(report_id, Cause.CRASHED)
