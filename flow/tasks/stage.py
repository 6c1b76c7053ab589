"""What the tasks of all stages share: finding their steps, and taking bundles.

An input is acked as soon as it has been through the stage. A record that a step fails becomes a
dead letter by itself, so a bundle is never failed for the sake of one record.
"""

from typing import Any, TypeVar

from squall.checkpoints.messages import Cut, Restore
from squall.checkpoints.retries import Verdict
from squall.flow.plan.graph import Edge, Graph
from squall.flow.plan.steps import Foreign, Step
from squall.flow.tasks.batch import Batch
from squall.flow.tasks.bundles import Bundle
from squall.flow.tasks.chain import Chain
from squall.flow.tasks.failures import Failures
from squall.flow.tasks.loading import load_flow
from squall.flow.tasks.senders import Surroundings
from squall.runtime.context import Anchors
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.bolt import Bolt, BoltOperator
from squall.sdk.component import Component, any_parameter_names
from squall.state.durable import DurableOperator
from squall.state.store.objects import MissingClassError
from squall.stream.errors import SquallError


class FlowTask(Component):
    graph: Graph  # a test sets this on a subclass, and then no file is imported
    head: Step
    chain: Chain
    failures: Failures  # of the head
    anchors: Anchors = None

    @staticmethod
    def observe(error: Exception) -> None:
        """A test replaces this, to see the exceptions of steps."""

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        graph = self.graph = getattr(self, "graph", None) or load_flow(storm_conf).graph()
        heads = {graph.component_of(each): each for each in graph.heads()}
        head, streams = heads.get(self.component_name), context["stream->outputfields"]
        if head is None or not all(graph.stream_to(e) in streams for e in graph.exits(head)):
            raise SquallError(
                f"The flow that this task has imported has no step [{self.component_name}] like "
                "the one that was submitted. Its file must build the same flow wherever it runs."
            )
        is_asked_to_save = self.declaration(storm_conf).role.takes_part
        around = Surroundings(
            graph, self.runtime_context, self.observe, self.anchors, is_asked_to_save
        )
        self.head, self.chain, self.failures = head, Chain(head, around), around.failures(head)
        super().initialize(storm_conf, context)


B = TypeVar("B", bound=Bolt)


class StageOperator(BoltOperator[B]):
    """Its component is also a `FlowTask`."""

    @property
    def task(self) -> FlowTask:
        assert isinstance(self.component, FlowTask)
        return self.component

    @property
    def acks_untracked(self) -> bool:
        return True

    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        raise NotImplementedError

    def process(self, batch: Tuples) -> None:
        context = self.context
        for tup in batch:
            context.current = (tup,)
            with self.restart_on_error():
                if tup.component == self.task.component_name:
                    self.task.chain.replay(tup.stream, tup.values)
                else:
                    self._open_bundle(tup)
            context.ack([tup.id])
        context.current = ()

    def _open_bundle(self, tup: Tuple) -> None:
        try:
            bundle = Bundle.decode(tup.values[2])
        except MissingClassError as error:
            reason = f"The task cannot find the class {error}. Import it at the top of the file."
            return self.context.fail([tup.id], Verdict.REFUSED, reason)
        for metric in "executed", "acked":  # count records, and not bundles
            self.context.add_count((metric, tup.component, tup.stream), bundle.size - 1)
        return None if self._is_misrouted(bundle, tup) else self._take(bundle, tup)

    def _is_misrouted(self, bundle: Bundle, tup: Tuple) -> bool:
        return False


class DurableStage(StageOperator[Any], DurableOperator[Any]):
    """A stage that begins with a keyed step."""

    def side_of(self, tup: Tuple) -> int:
        return int(tup.stream != self.task.graph.stream_to(Edge(self.task.head, 0)))

    def _is_misrouted(self, bundle: Bundle, tup: Tuple) -> bool:
        """A whole bundle may have been set aside, and replayed after the tasks have changed."""
        if bundle.size <= 1 or bundle.tasks == self.state.share.tasks:
            return False
        for at in range(bundle.size):
            error = SquallError("The number of tasks has changed. Replay this letter once more.")
            self.task.failures.of_input(error, bundle.part(at, at + 1), tup.component, tup.stream)
        return True

    def note_time(self, tup: Tuple, time: int | None) -> None:
        self.context.note_times(Tuples([tup.id], tup.component, tup.stream, tup.task, []), [time])

    def process(self, batch: Tuples) -> None:
        super().process(batch)
        if self._is_full:
            self.context.request_checkpoint(is_urgent=True)

    def restore(self, restore: Restore) -> None:
        self.task.chain.clear()
        super().restore(restore)

    def save(self, checkpoint: int) -> Cut:
        with self.restart_on_error(), self.context.own_call():
            self.task.chain.flush()
        return super().save(checkpoint)


class StatelessTask(FlowTask, Bolt):
    """Runs the steps after a shuffle, or after a spout or bolt that is not the flow's own."""

    def create_operator(self) -> Processor:
        return _StatelessOperator(self)


class _StatelessOperator(StageOperator[StatelessTask]):
    def __init__(self, task: StatelessTask) -> None:
        super().__init__(task)
        self.takes_batches = True

    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        self.task.chain.run(Batch(bundle.values or [], bundle.times, bundle.progress))

    def process(self, batch: Tuples) -> None:
        head = self.task.head
        if not isinstance(head, Foreign) or batch.component == self.task.component_name:
            return super().process(batch)
        fields = head.spec.streams[head.stream].fields
        self.context.current = batch
        with self.restart_on_error():
            self.task.chain.run(Batch([dict(zip(fields, e, strict=False)) for e in batch.values]))
        self.context.current = ()
        return self.context.ack(batch.ids)
