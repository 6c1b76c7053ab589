"""Runs the fused steps of one stage. Each takes a batch, and calls the next with its results.

A result must not depend on what was fused. So a function that maps records, and can change them in
place, works on copies. That also leaves a failed record as the step got it, for its dead letter.
Where a stream branches, each branch that can change or hold records gets copies, but for the last.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain, repeat
from operator import iadd, not_
from time import perf_counter
from typing import Any

from squall.flow.calls import Errors, apply, evaluate, is_of_network, without
from squall.flow.plan.graph import Edge
from squall.flow.plan.names import Identity
from squall.flow.plan.steps import Branch, Keyed, Step, Transform
from squall.flow.tasks.batch import Batch, batch_of, progress_of, times_of
from squall.flow.tasks.bundles import Bundle, shown
from squall.flow.tasks.copies import as_list, can_change, copies, deep_copy, listing
from squall.flow.tasks.senders import Sender, Surroundings, sender_for
from squall.stream.pace import Pace

Node = Callable[[Batch], None]
_MAPPING = "map", "flat_map", "map_batch"
_SHOWN_RECORDS = 20  # of each batch, while a tap is open
# A batch goes through in parts of about this long, so that a slow task passes results on early.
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
        self._copiers = {
            step: copies if step.kind in _MAPPING and can_change(step.function) else None
            for step in fused
        }
        # Where a dead letter's replay goes in, by the letter's stream.
        self._entries: dict[str, tuple[Step, Node]] = {
            **{self._graph.names[step]: (step, partial(self._run, step)) for step in fused},
            **{self._graph.stream_to(e): (e.step, sender) for e, sender in self._senders.items()},
        }
        self._identities = {
            stream: self._graph.identity_of(step) for stream, (step, _) in self._entries.items()
        }

    @property
    def takes_tables(self) -> bool:
        return self._stays_in_columns(self._head)

    def _stays_in_columns(self, step: Step) -> bool:
        """Whether no record of that step's tables has to become a dict."""
        nexts = [edge.step for edge in self._graph.edges[step]]
        return not step.timestamps and all(
            isinstance(each, Transform) and each.takes_table for each in nexts
        )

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
        record, data, identity = payload
        if not data:
            reason = "This record could not be stored as it was, so it cannot be replayed."
            return self._context.dead_letter(payload, reason)
        if not (node := self._entry_for(stream, Identity(*identity))):
            name = stream.removeprefix("to-")
            reason = (
                f"Steps have been added or removed, so [{name}] may no longer be the one that has "
                f'failed {record!r:.100}. Give name="{name}" to the step that is to get it.'
            )
            return self._context.dead_letter(payload, reason, stream=stream)
        bundle, self._is_replaying = Bundle.decode(data), True
        node(Batch(bundle.values, bundle.times))
        self._is_replaying = False
        return None

    def _entry_for(self, stream: str, was: Identity) -> Node | None:
        """An update may have edited the letter's step, or given it another number."""
        (step, node), now = self._entries[stream], self._identities[stream]
        if step.name or isinstance(step, Keyed) or now == was:
            return node
        alike = [
            self._entries[name][1]
            for name, each in self._identities.items()
            if was.digest and (each.usual_name, each.digest) == (was.usual_name, was.digest)
        ]
        if alike:
            return alike[0] if len(alike) == 1 else None
        return node if now.namesakes == was.namesakes else None

    def flush(self) -> None:
        for sender in self._senders.values():
            sender.flush()

    def clear(self) -> None:
        for sender in self._senders.values():
            sender.clear()

    # Passing records on

    def _may_change(self, edge: Edge) -> bool:
        if not isinstance(step := edge.step, Transform):
            return self._senders[edge].needs_own_records
        is_changing = can_change(step.function) and not step.takes_table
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
        needs_times, results = self._graph.needs_times(step), [batch]
        if isinstance(step, Transform) and step.function and len(batch):
            if step.kind == "split":
                return self._split(step, batch)
            keeps_times = needs_times and not step.timestamps
            if step.kind == "map_batch":
                results = self._map_batch(step, batch, keeps_times)
            else:
                results = [self._transform(step, batch, keeps_times)]
        for each in results:
            self._pass_on(
                step, self._stamp(step, each) if step.timestamps and needs_times else each
            )
        return None

    def _pass_on(self, step: Step, batch: Batch) -> None:
        if size := len(batch):
            context, name = self._context, self._graph.names[step]
            context.add_count(("emitted", "", name), size)
            if context.is_watched:
                lines = [b"[%b]\n" % shown(each) for each in batch.sample(_SHOWN_RECORDS)]
                context.show(name, b"".join(lines))
        for node, needs_copy in self._branches[step] if size or batch.progress else ():
            node(batch.with_records(copies(batch.records, deep_copy)) if needs_copy else batch)

    def _refuse(self, step: Step, errors: Errors, batch: Batch) -> Batch:
        self._failures[step].of_records(errors, batch.records, batch.times, self._graph.names[step])
        return batch.without(errors)

    # The steps

    def _results(self, step: Transform, batch: Batch) -> tuple[Batch, list[Any]]:
        """The records for which the step's function has not raised, and what it has returned."""
        function, copier = self._functions[step], self._copiers[step]
        results, errors, kinds = evaluate(function, batch.records, step.concurrency, copier)
        if step.kind != "map" and not kinds <= (
            {list, tuple} if step.kind == "flat_map" else {bool}
        ):
            results, more = apply(as_list if step.kind == "flat_map" else bool, results)
            errors = more | errors
        if errors:
            return self._refuse(step, errors, batch), without(errors, results)
        return batch, results

    def _transform(self, step: Transform, batch: Batch, keeps_times: bool) -> Batch:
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

    def _map_batch(self, step: Transform, batch: Batch, keeps_times: bool) -> list[Batch]:
        size = step.size or len(batch)
        parts = [
            each
            for start in range(0, len(batch), size)
            for each in self._call_in_halves(step, batch.part(start, start + size), keeps_times)
        ]
        if not (parts and self._stays_in_columns(step)):
            records = [record for each in parts for record in each.records]
            times = [time for each in parts for time in each.times or ()] if keeps_times else None
            parts = [Batch(records, times)]
        parts[-1].progress = batch.progress
        return parts

    def _call_in_halves(self, step: Transform, batch: Batch, keeps_times: bool) -> list[Batch]:
        """If the function raises, each half is tried again, until the bad record is alone."""
        try:
            results = self._call_once(step, batch, keeps_times)
        except Exception as error:
            if len(batch) == 1 or is_of_network(error):  # which no record is to blame for
                errors = dict.fromkeys(range(len(batch)), error)
                self._refuse(step, errors, batch.with_records(batch.sample(len(batch))))
                return []
        else:
            return [results]
        halves = batch.part(0, len(batch) // 2), batch.part(len(batch) // 2, len(batch))
        return [each for half in halves for each in self._call_in_halves(step, half, keeps_times)]

    def _call_once(self, step: Transform, batch: Batch, keeps_times: bool) -> Batch:
        def call(whole: Batch) -> Any:
            if step.takes_table:
                return self._functions[step](whole.as_table())
            return self._functions[step](list((self._copiers[step] or list)(whole.records)))

        (returned,), errors, _ = evaluate(call, [batch])
        if errors:
            raise errors[0]
        results = batch_of(returned, as_table=self._stays_in_columns(step))
        if keeps_times and len(results) != len(batch):
            raise ValueError(
                "A later step runs on event time, so map_batch must return one record for "
                "each, in order. Otherwise give it `time=`, to find the time of each result."
            )
        results.times = batch.times if keeps_times else None
        return results
