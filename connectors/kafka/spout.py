"""A spout that reads Kafka topics."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from squall.checkpoints.messages import Committed, Cut, Split
from squall.checkpoints.plan import Declaration, Role
from squall.checkpoints.records import DeadLetter
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.rewinding import RewindingInput
from squall.connectors.kafka.tracked import TrackedInput
from squall.connectors.source import RecordSpout
from squall.runtime.context import TaskContext
from squall.runtime.operator import Source
from squall.sdk.component import any_parameter_names
from squall.sdk.specs import Config
from squall.sdk.spout import SpoutOperator


class KafkaSpout(RecordSpout[KafkaSpoutOptions]):
    """Shares partitions among its tasks. Its offsets are in the topology's checkpoints, if it has
    any. Otherwise it commits an offset when all before it is acked."""

    options_type = KafkaSpoutOptions

    @classmethod
    def declaration(cls, conf: Config) -> Declaration:
        return Declaration(Role.SOURCE)

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        rewinds = self.runtime_context.is_checkpointed
        self._input = RewindingInput(self) if rewinds else TrackedInput(self)

    def next_tuple(self) -> None:
        self._input.next_tuple()

    def ack(self, tup_id: int) -> None:
        if isinstance(self._input, TrackedInput):
            self._input.ack(tup_id)

    def fail(self, tup_id: int) -> None:
        if isinstance(self._input, TrackedInput):
            self._input.fail(tup_id)

    def activate(self) -> None:
        self._input.activate()

    def deactivate(self) -> None:
        self._input.deactivate()

    @property
    def _rewinding(self) -> RewindingInput:
        assert isinstance(self._input, RewindingInput)
        return self._input

    def snapshot(self) -> dict[str, Any]:
        return self._rewinding.snapshot()

    def restore(self, positions: dict[str, Any]) -> None:
        self._rewinding.restore(positions)

    def splits(self) -> list[Split]:
        return self._rewinding.splits()

    def create_operator(self) -> Source:
        return _Operator(self)


class _Operator(SpoutOperator):
    component: KafkaSpout

    def open(self, context: TaskContext) -> None:
        super().open(context)
        self.forwards_letters = bool(self.component.options.dead_letter_topic)

    def save(self, checkpoint: int) -> Cut:
        forwarded = self.component._rewinding.take_forwarded()
        return replace(super().save(checkpoint), forwarded=forwarded)

    def on_commit(self, committed: Committed) -> None:
        with self.restart_on_error():
            self.component._rewinding.on_commit()

    def forward(self, letters: Sequence[DeadLetter]) -> None:
        with self.restart_on_error():
            self.component._rewinding.forward(letters)
