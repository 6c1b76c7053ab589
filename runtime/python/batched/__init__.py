"""A Python task on the batched protocol. It routes and tracks its own tuples, and does no IO."""

from collections.abc import Callable

from squall.multilang.batched.messages import Results, Setup
from squall.runtime.operator import Processor, Source
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.batched.checkpointed_bolt import CheckpointedBoltTask
from squall.runtime.python.batched.checkpointed_spout import RewindingSpoutTask
from squall.runtime.python.batched.spout import SpoutTask


def batched_task(
    operator: Source | Processor, setup: Setup, send: Callable[[Results], None]
) -> SpoutTask | BoltTask:
    if isinstance(operator, Source):
        is_rewinding = setup.is_checkpointed and operator.can_rewind
        return (RewindingSpoutTask if is_rewinding else SpoutTask)(operator, setup, send)
    return (CheckpointedBoltTask if setup.is_checkpointed else BoltTask)(operator, setup, send)
