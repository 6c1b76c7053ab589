"""A flow under test: lists in place of its sources and sinks, and no process."""

from collections.abc import AsyncIterable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from squall.flow import Flow, Stream
from squall.flow.connectors import Iterated
from squall.flow.plan import steps
from squall.flow.plan.graph import Graph
from squall.flow.plan.topology import topology_of
from squall.flow.tasks.bundles import Bundle
from squall.flow.tasks.sources import iterate
from squall.runtime.imports import locate
from squall.runtime.tuples import Tuples
from squall.sdk.topology import specs_of
from squall.state.transactional import Transaction, TransactionalBolt
from squall.stream.python_values import decode
from squall.testing.cluster import LocalCluster

T = TypeVar("T")


class FailedRecord(NamedTuple):
    """A dead letter of a flow."""

    step: str
    """The name of the step that has set it aside."""
    record: Any
    """As JSON has it."""
    reason: str
    """With the step's line, and the traceback."""


class _Results(steps.Sink):
    """Keeps what has been committed, once each, as a real sink does."""

    label = "results"

    def __init__(self) -> None:
        self.records = records = list[Any]()
        committed: dict[str, int] = {}

        class Keeper(TransactionalBolt):
            def abort(self) -> None:
                self.lines: list[str] = []

            def process_all(self, tups: Tuples) -> None:
                self.lines += tups.column("record")

            def prepare(self) -> list[str]:
                lines, self.lines = self.lines, []
                return lines

            def commit(self, prepared: Any, transaction: Transaction) -> None:
                if transaction.number > committed.get(transaction.writer, -1):
                    committed[transaction.writer] = transaction.number
                    records.extend(e for line in prepared for e in Bundle.decode(line).values or ())

        self._bolt = Keeper

    def writer(self) -> steps.Writer:
        return steps.Writer(self._bolt, {}, {"record": lambda e: Bundle(values=[e]).encode()})


class FlowTester:
    """Runs a flow in this process, on a clock that the test moves."""

    def __init__(
        self,
        flow: Flow,
        *watched: Stream[Any],
        conf: Mapping[str, Any] | None = None,
        real: Sequence[Stream[Any] | str] = (),
        replace: Mapping[str, type] | None = None,
        raise_errors: bool = True,
    ) -> None:
        """It keeps the records of each sink, and of the `watched` streams. Each source is empty
        until it is fed, but for lists and the sources or sinks in `real`.

        If `raise_errors`, a step's exception is raised in the test. `replace` is as for
        `LocalCluster`.
        """
        self._names = flow.graph().names
        kept = set(map(self._step, real))
        added = {
            each.step: steps.Write(kind="write", parents=[each.step], sink=_Results())
            for each in watched
        }
        self._sinks: dict[steps.Step, _Results] = {
            e: _Results() for e in flow.steps if isinstance(e, steps.Write) and e not in kept
        }
        self._fed = {e: _fed_source(e) for e in flow.steps if not e.parents and e not in kept}
        self._graph = Graph([*flow.steps, *added.values()], {**self._sinks, **self._fed})
        self._sinks |= {step: e.sink for step, e in added.items() if isinstance(e.sink, _Results)}
        self._errors: list[Exception] = []
        self._raises = raise_errors
        topology = topology_of(self._graph, None, flow.config, flow.tasks or 1)
        members = {"graph": self._graph, "observe": staticmethod(self._errors.append)}
        stages = {self._graph.component_of(each) for each in self._graph.heads()}
        self.components = list(specs := specs_of(topology))
        classes = {
            name: type(name, (locate(str(spec.argv[1])),), members)
            for name, spec in specs.items()
            if name in stages and spec.argv
        }
        self.cluster = LocalCluster(
            topology, conf, replace=classes | dict(replace or {}), raise_errors=raise_errors
        )

    def _step(self, given: Stream[Any] | str) -> steps.Step:
        if isinstance(given, Stream):
            return given.step
        if found := [step for step, name in self._names.items() if name == given]:
            return found[0]
        raise KeyError(f"There is no step [{given}]. There are: {', '.join(self._names.values())}")

    def feed(self, source: Stream[T] | str, records: Iterable[T]) -> None:
        """Add records to a source, given as its stream or its name, and run until at rest."""
        self._items_of(self._step(source)).extend(records)
        self._read()

    def _items_of(self, step: steps.Step) -> list[Any]:
        if step not in self._fed:
            raise KeyError(f"[{self._names[step]}] is not a source that can be fed")
        return self._fed[step].items  # type: ignore[no-any-return]

    def _read(self) -> None:
        for head in self._graph.heads():
            if self._graph.source_of(head):
                self.cluster.read_all(self._graph.component_of(head))
        self._check()

    def _check(self) -> None:
        errors, self._errors[:] = self._errors[:], []
        if errors and self._raises:
            raise errors[0]

    def advance(self, seconds: float) -> None:
        """Move the clock."""
        self._read()
        self.cluster.advance(seconds)
        self._check()

    def end_input(self) -> None:
        """End the job as `--until-done` does, so that windows close and timers fire."""
        self._read()
        self.cluster.end_input()
        self._check()

    def results(self, of: Stream[T] | str | None = None) -> list[T]:
        """What has been committed of a watched stream, or of a sink by its name or its stream."""
        step = None if of is None else self._step(of)
        found = [each for own, each in self._sinks.items() if step in (None, own)]
        found = found or [each for own, each in self._sinks.items() if step in own.parents]
        if not found or (step is None and len(found) > 1):
            known = ", ".join(self._names[each] for each in self._sinks) or "none"
            raise KeyError(f"Name a sink or a watched stream. There are: {known}")
        return list(found[0].records)

    def call(self, function: str, args: str) -> Any:
        """Ask a `serve` step for a key, and return its answer as parsed JSON."""
        self._read()
        return decode(self.cluster.call(function, args).encode())

    def restart(self, step: Stream[Any] | str) -> None:
        """End the tasks of a source or a keyed step as a crash would, and start them again."""
        self.cluster.restart(self._graph.component_of(self._step(step)))

    def dead_letters(self) -> list[FailedRecord]:
        """The records that have been set aside."""
        return [
            FailedRecord(
                each.step,
                decode(each.payload)[0],
                each.reason,
            )
            for each in self.cluster.stored_letters()
        ]

    def replay_dead_letters(self) -> None:
        """Give each of those records to its step again."""
        for component in {each.component for each in self.cluster.stored_letters()}:
            self.cluster.replay_dead_letters(component)
        self._check()

    def close(self) -> None:
        """Remove its state. A `with` block does this."""
        self.cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _fed_source(step: steps.Step) -> Iterated[Any]:
    """It starts with the items of a list, but not with those of a generator, which may not end."""
    items = _own_items(step)
    return Iterated(list(items) if isinstance(items, Collection) else [], may_grow=True)


def _own_items(step: steps.Step) -> Any:
    if isinstance(step, steps.Read) and isinstance(step.source, Iterated):
        return step.source.items
    return ()


def collect(
    stream: Stream[T], inputs: Mapping[Any, Iterable[Any] | AsyncIterable[Any]] | None = None
) -> list[T]:
    """Run the stream's flow to its end in this process, and return the stream's records.

    `inputs` has the records for each source, by its stream or its name. Nothing is written.
    """
    assert isinstance(stream.flow, Flow)
    with FlowTester(stream.flow, stream) as tester:
        given = {step: _own_items(step) for step in tester._fed}
        given |= {tester._step(source): records for source, records in (inputs or {}).items()}
        for step, records in given.items():
            tester._items_of(step)[:] = iterate(records)
        tester.end_input()
        return tester.results(stream)
