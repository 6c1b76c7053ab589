"""Runs the fused steps of one stage. Each takes a batch, and calls the next with its results.

A result must not depend on what was fused. A function may change its record in place, so where a
stream branches, each branch that could do so gets a copy, unless it is the last to run.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, repeat
from operator import iadd, not_
from time import perf_counter
from typing import Any

from squall.flow.calls import Errors, apply, as_list, evaluate, finished, listing, without
from squall.flow.plan.graph import Edge
from squall.flow.plan.steps import Branch, Step, Transform
from squall.flow.tasks.batch import Batch, progress_of, times_of
from squall.flow.tasks.bundles import (
    SCALARS,
    UNPACKABLE,
    Bundle,
    copies,
    pack_all,
    shown,
    unpack_all,
)
from squall.flow.tasks.senders import Sender, Surroundings, sender_for
from squall.sdk.options import import_extra
from squall.stream.pace import Pace
from squall.stream.python_values import is_a

Node = Callable[[Batch], None]
_CHANGING = "map", "flat_map", "map_batch"
_SHOWN_RECORDS = 20  # of each batch, while a tap is open
# A batch goes through in parts of about this long, so that the worker hears from a slow task.
_PART_SECS, _SMALLEST_PART, _LARGEST_PART = 1.0, 64, 1 << 16


class Chain:
    def __init__(self, head: Step, around: Surroundings) -> None:
        self._head, self._around = head, around
        self._graph, self._context = around.graph, around.context
        self._pace = Pace()
        self._is_replaying = False
        fused = self._graph.fused(head)
        self._failures = {step: around.failures(step) for step in fused}
        self._senders: dict[Edge, Sender] = {
            edge: sender_for(edge, around) for edge in self._graph.exits(head)
        }
        self._branches = {step: self._branches_of(step) for step in fused}
        self._functions = {step: listing(step.function) for step in fused if step.function}
        self._entries: dict[str, Node] = {  # where a dead letter's replay goes in, by its stream
            **{self._graph.names[step]: partial(self._run, step) for step in fused},
            **{self._graph.stream_to(edge): each for edge, each in self._senders.items()},
        }

    @property
    def takes_tables(self) -> bool:
        nexts = [edge.step for edge in self._graph.edges[self._head]]
        return all(isinstance(each, Transform) and each.takes_table for each in nexts)

    def run(self, batch: Batch) -> None:
        """Take records that the stage's first step has read or made."""
        start = 0
        while True:
            size = max(_SMALLEST_PART, self._pace.worth(_PART_SECS, _LARGEST_PART))
            part = batch if not start and len(batch) <= size else batch.part(start, start + size)
            began = perf_counter()
            self._run(self._head, part)
            self._pace.record(len(part), perf_counter() - began)
            if (start := start + size) >= len(batch):
                return
            self._context.flush()

    def replay(self, stream: str, payload: Sequence[Any]) -> None:
        """Give a step the record of one of its dead letters."""
        record, data = payload
        if not data:
            reason = "This record could not be stored as it was, so it cannot be replayed."
            return self._context.dead_letter([record, data], reason)
        bundle, self._is_replaying = Bundle.decode(data), True
        self._entries[stream](Batch(bundle.values, bundle.times))
        self._is_replaying = False
        return None

    def flush(self) -> None:
        for sender in self._senders.values():
            sender.flush()

    def clear(self) -> None:
        for sender in self._senders.values():
            sender.clear()

    # Passing records on

    def _may_change(self, edge: Edge) -> bool:
        if not isinstance(step := edge.step, Transform):
            return self._senders[edge].keeps_records
        is_changing = step.kind in _CHANGING and not step.takes_table
        return is_changing or any(map(self._may_change, self._graph.edges[step]))

    def _branches_of(self, step: Step) -> list[tuple[Node, bool]]:
        """The next steps, and whether each needs a copy."""
        edges = sorted(self._graph.edges[step], key=self._may_change)
        return [
            (
                self._senders.get(edge) or partial(self._run, edge.step),
                self._may_change(edge) and edge is not edges[-1],
            )
            for edge in edges
        ]

    def _run(self, step: Step, batch: Batch) -> None:
        needs_times = self._graph.needs_times(step)
        if isinstance(step, Transform) and step.function and len(batch):
            if step.kind == "split":
                return self._split(step, batch)
            batch = self._transform(step, batch, keeps_times=needs_times and not step.timestamps)
        if step.timestamps and needs_times:
            batch = self._stamp(step, batch)
        return self._pass_on(step, batch)

    def _pass_on(self, step: Step, batch: Batch) -> None:
        if size := len(batch):
            context, name = self._context, self._graph.names[step]
            context.add_count(("emitted", "", name), size)
            if context.is_watched:
                lines = [b"[%b]\n" % shown(each) for each in batch.first(_SHOWN_RECORDS)]
                context.show(name, b"".join(lines))
        for node, needs_copy in self._branches[step] if size or batch.progress else ():
            node(batch.with_records(copies(batch.records)) if needs_copy else batch)

    def _refuse(self, step: Step, errors: Errors, batch: Batch) -> Batch:
        self._failures[step].of_records(errors, batch.records, batch.times, self._graph.names[step])
        return batch.without(errors)

    # The steps

    def _results(self, step: Transform, batch: Batch) -> tuple[Batch, list[Any]]:
        """The records for which the step's function has not raised, and what it has returned."""
        originals = _keep(batch.records) if _has_statements(step) else None
        function = self._functions[step]
        results, errors, kinds = evaluate(function, batch.records, step.concurrency, originals)
        if step.kind != "map" and not kinds <= (
            {list, tuple} if step.kind == "flat_map" else {bool}
        ):
            results, more = apply(as_list if step.kind == "flat_map" else bool, results)
            errors = more | errors
        if errors:
            batch = batch.with_records(originals()) if originals else batch
            return self._refuse(step, errors, batch), without(errors, results)
        return batch, results

    def _transform(self, step: Transform, batch: Batch, keeps_times: bool) -> Batch:
        if step.kind == "map_batch":
            return self._map_batch(step, batch, keeps_times)
        batch, results = self._results(step, batch)
        times = batch.times if keeps_times else None
        if step.kind == "filter":
            return Batch(batch.records, times, batch.progress).select(results)
        if step.kind == "flat_map":
            times = times and list(chain.from_iterable(map(repeat, times, map(len, results))))
            results = reduce(iadd, results, [])
        return Batch(results, times, batch.progress)

    def _split(self, step: Transform, batch: Batch) -> None:
        batch, answers = self._results(step, batch)
        self._context.add_count(("emitted", "", self._graph.names[step]), len(batch))
        for branch, _ in self._graph.edges[step]:
            assert isinstance(branch, Branch)
            self._pass_on(branch, batch.select(answers if branch.answer else [*map(not_, answers)]))

    def _stamp(self, step: Step, batch: Batch) -> Batch:
        assert step.timestamps
        values, errors, kinds = evaluate(step.timestamps.function, batch.records)
        times, more = times_of(values, kinds, step.timestamps.unit)
        if errors := more | errors:
            if isinstance(step, Transform):  # a replay would give these results to its function
                for at, error in errors.items():
                    self._failures[step].of_state(error, "a result's time", batch.records[at])
                batch = batch.without(errors)
            else:
                batch = self._refuse(step, errors, batch)
            times = without(errors, times)
        return Batch(batch.records, times, () if self._is_replaying else progress_of(times))

    def _map_batch(self, step: Transform, batch: Batch, keeps_times: bool) -> Batch:
        size = step.size or len(batch)
        parts = [
            each
            for start in range(0, len(batch), size)
            for each in self._call_in_halves(step, batch.part(start, start + size), keeps_times)
        ]
        if len(parts) == 1:
            parts[0].progress = batch.progress
            return parts[0]
        times = [time for each in parts for time in each.times or ()] if keeps_times else None
        return Batch([record for each in parts for record in each.records], times, batch.progress)

    def _call_in_halves(self, step: Transform, batch: Batch, keeps_times: bool) -> list[Batch]:
        """If the function raises, each half is tried again, until the bad record is alone."""
        originals = None if step.takes_table else _keep(batch.records)
        try:
            given = batch.as_table() if step.takes_table else batch.records[:]
            results = _as_batch(finished(self._functions[step](given)))
            if keeps_times and len(results) != len(batch):
                raise ValueError(
                    "A later step runs on event time, so map_batch must return one record for "
                    "each, in order. Otherwise give it `time=`, to find the time of each result."
                )
        except Exception as error:
            batch = batch.with_records(originals()) if originals else batch
            if len(batch) == 1:
                self._refuse(step, {0: error}, batch)
                return []
        else:
            results.times = batch.times if keeps_times else None
            return [results]
        halves = batch.part(0, len(batch) // 2), batch.part(len(batch) // 2, len(batch))
        return [each for half in halves for each in self._call_in_halves(step, half, keeps_times)]


def _has_statements(step: Transform) -> bool:
    """Whether it maps with more than a lambda, which cannot assign and so is spared a copy."""
    name = getattr(step.function, "__name__", "")
    return step.kind in _CHANGING and name != "<lambda>"


def _keep(records: list[Any]) -> Callable[[], list[Any]] | None:
    """What returns the records as they are now, for a function that changes one and then raises."""
    with suppress(*UNPACKABLE):
        if type(records[0]) not in SCALARS:
            return partial(unpack_all, pack_all(records))
    return None


def _as_batch(result: Any) -> Batch:
    """A table of Arrow, Polars or pandas stays in columns."""
    if not (hasattr(result, "columns") and hasattr(result, "__arrow_c_stream__")):
        return Batch(result.tolist() if is_a(result, "numpy", "ndarray") else as_list(result))
    pyarrow = import_extra("pyarrow", "parquet")

    return Batch(None, table=pyarrow.table(result))
