"""What spouts and bolts share in a checkpointed topology: the worker's checkpoint requests.

Requests are handled in order with the tuples, so a cut holds the effect of every input before its
barrier, and of none after it.
"""

from collections.abc import Sequence
from typing import Any

from squall.checkpoints.messages import Barrier, Committed, Cut, Forward, Replay, Restore, Want
from squall.checkpoints.records import DeadLetter
from squall.checkpoints.tags import split_key, tag
from squall.runtime.python.batched.task import BatchedTask
from squall.runtime.python.task import Op
from squall.stream.python_values import encode_line


class CheckpointedTask(BatchedTask[Op]):
    is_checkpointed = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._checkpoint = 0  # the next one
        self._want = Want.NOTHING  # the request that the worker has yet to be sent
        self._told = Want.NOTHING  # the most urgent request since the last cut
        self._letters: list[DeadLetter] = []

    def _tag(self, split: int = 0) -> int:
        return tag(split_key(self._setup.task, split), self._checkpoint)

    def request_checkpoint(self, is_urgent: bool = False) -> None:
        if (want := Want.NOW if is_urgent else Want.SOON) > self._told:
            self._want = self._told = want
            self.has_output.set()

    def dead_letter(
        self, values: Sequence[Any] | bytes, reason: str, source: str = "", stream: str = "default"
    ) -> None:
        payload = values if isinstance(values, bytes) else encode_line(values)[:-1]
        letter = DeadLetter(source=source, stream=stream, payload=payload, reason=printable(reason))
        with self.lock:
            letter.tag = 0 if source else self._own_tag()
            self._letters.append(letter)
        self.has_output.set()

    def _own_tag(self) -> int:
        return self._tag()

    def _handle(self, request: Any) -> None:
        if isinstance(request, Restore):
            self.flush(attempt=request.attempt)
            self._checkpoint, self._told = request.checkpoint + 1, Want.NOTHING
            self.watermarks, self.caught_up = request.watermarks, ()
            self._restore(request)
            self.flush(answered=1, restored=request.attempt)
        elif isinstance(request, Barrier):
            self._cut(request.checkpoint)
        elif isinstance(request, Committed):
            self.watermarks, self.caught_up = request.watermarks, request.caught_up
            self._on_commit(request)
            self.flush(answered=1)
        elif isinstance(request, Forward | Replay):
            self._pass_letters(request)
            self.flush(answered=1)
        else:
            super()._handle(request)

    def _restore(self, request: Restore) -> None:
        self.operator.restore(request)

    def _cut(self, checkpoint: int) -> None:
        cut = self._complete(self.operator.save(checkpoint))
        with self.lock:
            self.flush(answered=1, cut=cut)
            self._checkpoint, self._told = checkpoint + 1, Want.NOTHING

    def _complete(self, cut: Cut) -> Cut:
        """Add what the runtime knows to what the operator has saved."""
        return cut

    def _on_commit(self, request: Committed) -> None:
        self.operator.on_commit(request)

    def _pass_letters(self, request: Forward | Replay) -> None:
        """Pass dead letters to the operator. The worker asks this only of a source."""

    def _take_results(self) -> dict[str, Any]:
        fields = super()._take_results() | {"want": self._want, "letters": self._letters}
        self._want, self._letters = Want.NOTHING, []
        return fields


def printable(text: str) -> str:
    """Escape lone surrogates, which MessagePack cannot carry."""
    return text.encode(errors="backslashreplace").decode()
