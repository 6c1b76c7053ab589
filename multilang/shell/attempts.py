"""The extra work of a shell bolt's session in a checkpointed topology.

The child knows nothing of checkpoints, so the worker holds each of its emits back until the input
is acked, and tells the task's participant which inputs have passed and failed. Libraries report an
exception as an `error` message and then fail its inputs. So a `fail` that follows an error counts
as an exception, and all the fails that follow one error count as one call.
"""

from functools import partial
from typing import Any

from squall.checkpoints.bolts import BoltParticipant
from squall.checkpoints.held_emits import HeldEmits
from squall.checkpoints.open_inputs import Span, spans_of
from squall.checkpoints.retries import Verdict
from squall.checkpoints.tags import is_only_tagged
from squall.multilang.task import Task
from squall.stream.batch import ROOT_SIZE, Roots
from squall.stream.groupings import Targets
from squall.stream.values import encode


class Attempts:
    """Holds a shell bolt's emits back, and reports the outcome of each input."""

    def __init__(self, task: Task, participant: BoltParticipant) -> None:
        self._task, self._participant = task, participant
        self._emits = HeldEmits()
        self._anchors: list[str] = []  # that the next emit waits for
        self._error: str | None = None
        self._failed: list[str] = []
        self._now = 0.0

    def expect_emit(self, anchors: list[str], roots: Roots, now: float) -> None:
        """Note the unacked anchors of the emits that follow."""
        self._anchors, self._now = anchors if is_only_tagged(roots) else [], now

    def emit(
        self, stream: str, values: list[Any], direct: int | None, roots: Roots
    ) -> tuple[Targets, int]:
        task = self._task
        if not self._anchors:
            return task.emit(stream, values, direct, roots)
        payload = encode(values)
        targets = task.router.route(stream, values, direct, len(payload) + ROOT_SIZE * len(roots))
        if task.tap or task.logged:
            task.show(stream, payload, targets)
        send = partial(task.router.send, stream, targets, payload, roots)
        self._emits.hold(self._anchors, send, len(payload), self._now)
        return targets, 0

    def on_acked(self, ids: list[str]) -> None:
        self._emits.ack(ids)
        self._participant.on_acked(_spans(ids))

    def on_failed(self, tuple_id: str) -> None:
        self._emits.fail([tuple_id])
        self._failed.append(tuple_id)

    def on_error(self, text: str | None, now: float) -> None:
        """Note the child's latest error. None means that a sync has followed it."""
        self.report_failures(now)
        self._error = text

    def report_failures(self, now: float) -> None:
        if self._failed:
            verdict = Verdict.FAILED if self._error is None else Verdict.RAISED
            reason = self._error or "The bolt failed it."
            self._participant.on_failed(_spans(self._failed), verdict, reason, now)
            self._failed = []

    def on_expired(self, ids: list[str], time: float) -> None:
        self._participant.on_expired(_spans(ids))
        self._emits.release_older_than(time)


def _spans(ids: list[str]) -> list[Span]:
    return spans_of(sorted(map(int, ids)))
