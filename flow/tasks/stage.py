"""What the tasks of all stages share: finding their steps, and taking bundles.

An input is acked as soon as it has been through the stage. A record that a step fails becomes a
dead letter by itself, so a bundle is never failed for the sake of one record.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from squall.checkpoints.messages import Committed, Cut, Restore
from squall.checkpoints.retries import Verdict
from squall.flow.plan.graph import Edge, Graph
from squall.flow.plan.steps import Foreign, Step
from squall.flow.tasks.batch import Batch
from squall.flow.tasks.bundles import Bundle
from squall.flow.tasks.chain import Chain
from squall.flow.tasks.crashes import CrashFinder
from squall.flow.tasks.failures import Failures
from squall.flow.tasks.loading import load_flow
from squall.flow.tasks.senders import Surroundings
from squall.runtime.context import Anchors
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.bolt import Bolt, BoltOperator
from squall.sdk.component import Component, any_parameter_names
from squall.state import liveness
from squall.state.durable import DurableOperator
from squall.state.store.objects import MissingClassError
from squall.stream.errors import SquallError

_DEADLY = "It has killed the task's process, in this step or in one that is fused with it."


class FlowTask(Component):
    graph: Graph  # a test sets this on a subclass, and then no file is imported
    head: Step
    chain: Chain
    failures: Failures  # of the head
    anchors: Anchors = None
    crashes: CrashFinder | None = None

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
        liveness.watch(self.runtime_context)
        if isinstance(self, Bolt):
            self.watch_for_crashes()
        super().initialize(storm_conf, context)

    def watch_for_crashes(self, positions: Any = None) -> None:
        if not self.crashes and (folder := self.runtime_context.worker_folder):
            self.crashes = CrashFinder(folder / f"steps-{self.task_id}.json", positions)

    def run_steps(self, batch: Batch) -> None:
        """Take records that the stage's first step has read or made."""
        if self.crashes:
            self.crashes.run(batch, len(batch), self.chain.run, self._set_aside_deadly)
        else:
            self.chain.run(batch)

    def _set_aside_deadly(self, one: Batch) -> None:
        error = RuntimeError(_DEADLY)
        self.failures.of_records({0: error}, one.sample(1), one.times, self.graph.names[self.head])
        self.chain.run(Batch([], one.times and [], one.progress))

    def replay_letter(self, stream: str, payload: Sequence[Any]) -> None:
        def replay(_: Batch) -> None:
            self.chain.replay(stream, payload)

        def set_aside(_: Batch) -> None:
            self.runtime_context.dead_letter(payload, _DEADLY, stream=stream)

        if self.crashes:
            self.crashes.run(Batch([payload]), 1, replay, set_aside)
        else:
            self.chain.replay(stream, payload)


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
                    self.task.replay_letter(tup.stream, tup.values)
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
        return self._take_safely(bundle, tup)

    def _take_safely(self, bundle: Bundle, tup: Tuple) -> None:
        self._take(bundle, tup)


class DurableStage(StageOperator[Any], DurableOperator[Any]):
    """A stage that begins with a keyed step."""

    _count_at_cut = 0  # of the records that the task has run

    def _take_safely(self, bundle: Bundle, tup: Tuple) -> None:
        """The keyed step's own function may kill the process too."""

        def take(part: Bundle) -> None:
            own = tup if part is bundle else tup._replace(values=("", "", part.encode()))
            self._take(part, own)

        def set_aside(one: Bundle) -> None:
            self.task.failures.of_input(RuntimeError(_DEADLY), one, tup.component, tup.stream)

        if self._is_misrouted(bundle, tup):
            return
        if not (crashes := self.task.crashes):
            self._take(bundle, tup)
            return
        goes_singly = crashes.goes_singly and bundle.size
        crashes.run(bundle, bundle.size, take, set_aside)
        if goes_singly:  # no part has had the progress
            take(Bundle(progress=bundle.progress))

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
        self._count_at_cut = self.task.crashes.count if self.task.crashes else 0
        return super().save(checkpoint)

    def on_commit(self, committed: Committed) -> None:
        if self.task.crashes:
            self.task.crashes.on_progress(self._count_at_cut)
        self._count_at_cut = 0
        super().on_commit(committed)


class StatelessTask(FlowTask, Bolt):
    """Runs the steps after a shuffle, or after a spout or bolt that is not the flow's own."""

    def create_operator(self) -> Processor:
        return _StatelessOperator(self)


class _StatelessOperator(StageOperator[StatelessTask]):
    def __init__(self, task: StatelessTask) -> None:
        super().__init__(task)
        self.takes_batches = True

    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        self.task.run_steps(Batch(bundle.values or [], bundle.times, bundle.progress))

    def process(self, batch: Tuples) -> None:
        head, crashes = self.task.head, self.task.crashes
        if crashes:  # the earlier inputs have been acked
            crashes.on_progress(crashes.count)
        if not isinstance(head, Foreign) or batch.component == self.task.component_name:
            return super().process(batch)
        fields = head.spec.streams[head.stream].fields
        self.context.current = batch
        with self.restart_on_error():
            self.task.run_steps(Batch([dict(zip(fields, e, strict=False)) for e in batch.values]))
        self.context.current = ()
        return self.context.ack(batch.ids)
