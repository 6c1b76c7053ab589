"""`TransactionalBolt`, for a sink that writes each result once."""

from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

from squall.checkpoints.messages import Committed, Cut, Restore
from squall.checkpoints.plan import Declaration, Role
from squall.runtime.operator import Processor
from squall.sdk.bolt import Bolt, BoltOperator
from squall.state.store import codec


class Transaction(NamedTuple):
    """Names one call of `commit`. Store it together with the output, as a marker."""

    writer: str
    """One task's line of transactions. No other task has it, nor a topology with other state."""
    number: int
    """It rises within a writer. If the stored one is this or higher, the output is there."""


class TransactionalBolt(Bolt):
    """Collects output in `process`, and writes it after each checkpoint is committed."""

    writer: str
    """The `writer` of this task's transactions, from the first call of `abort` on."""

    @classmethod
    def declaration(cls, conf: Mapping[str, Any]) -> Declaration:
        return Declaration(Role.SINK, needs_checkpoints=True)

    def prepare(self) -> Any:
        """Return what has been collected since the last call, as a value that state can hold. It
        becomes part of the checkpoint. None, or an empty collection, is not passed to `commit`."""
        raise NotImplementedError

    def commit(self, prepared: Any, transaction: Transaction) -> Any:
        """Write that output. After a crash this may be called again, even in another task."""
        raise NotImplementedError

    def abort(self) -> Any:
        """Discard whatever is not committed. Called at the start, and after each rollback."""
        raise NotImplementedError

    def create_operator(self) -> Processor:
        return SinkOperator(self)


class SinkOperator(BoltOperator[TransactionalBolt]):
    _prepared: Any = None

    def restore(self, restore: Restore) -> None:
        """The last checkpoint's output may not have been written, and is written first.

        A copy of the state has new writers. The original may have gone on, and its higher markers
        would then make the sink skip new output.
        """
        bolt, prefix = self.component, f"{restore.state_id}-{restore.name}-"
        bolt.writer, self._prepared = f"{prefix}{self.context.task_index}", None
        saved_as = f"{restore.copied_from or restore.state_id}-{restore.name}-"
        for index, snapshot in (restore.snapshots or {}).items():
            self._commit(
                codec.unpack(snapshot), Transaction(f"{saved_as}{index}", restore.checkpoint)
            )
        with self.restart_on_error():
            self.hooks.run(bolt.abort)

    def save(self, checkpoint: int) -> Cut:
        with self.restart_on_error():
            self.hooks.wait_until_idle()
            self._prepared = self.hooks.run(self.component.prepare)
            if isinstance(self._prepared, Sized) and not len(self._prepared):
                self._prepared = None  # or each checkpoint would ask for another, without end
            return Cut(b"" if self._prepared is None else codec.pack(self._prepared))

    def on_commit(self, committed: Committed) -> None:
        prepared, self._prepared = self._prepared, None
        if prepared is not None:
            self._commit(prepared, Transaction(self.component.writer, committed.checkpoint))

    def _commit(self, prepared: Any, transaction: Transaction) -> None:
        with self.restart_on_error():
            self.hooks.run(self.component.commit, prepared, transaction)
        self._on_written()

    def _on_written(self) -> None:
        self.context.request_checkpoint()  # which will no longer hold this output
