"""Bolts with a dict of state for each key."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from squall.python.driver import check_returned
from squall.python.tuples import Tuple, Tuples
from squall.state import codec
from squall.state.codec import Key
from squall.state.intake import DurableBolt, Intake
from squall.state.scope import Changes

State = dict[Any, Any]
Visit = Callable[[tuple[Any, ...], State], object]
_SKIPPED = "With a record_id, emit in `report`: a replay skips `update`, and would lose its emits"
_MOST_REDONE = 16  # after more, a commit keeps the next exception from costing as much again


class StatefulBolt(DurableBolt):
    """Keeps a dict for each key. An input is acked when its change to that is stored."""

    cached_keys = 100_000
    """The most states that a task keeps in memory."""

    _squall_hooks = ("update",)

    def update(self, state: State, tup: Tuple) -> None:
        """Change the state of this input's key. Not called for a duplicate."""
        raise NotImplementedError

    update.is_placeholder = True  # type: ignore[attr-defined]

    def report(self, state: State, tup: Tuple) -> None:
        """Emit, and change nothing. Called after `update`, and for a duplicate too."""

    def for_each_state(self, visit: Visit) -> None:
        """On a tick: call `visit(key, state)` for all of this task's keys, and store changes."""
        self._squall_states.visit(visit)

    def process_all(self, tups: Tuples) -> None:
        self._squall_states.take(tups)

    def process_timer(self) -> None:
        self._squall_states.commit()

    def _squall_start(self) -> None:
        self._squall_states.commit()

    @cached_property
    def _squall_states(self) -> "_States":
        return _States(self)


class _States:
    def __init__(self, bolt: StatefulBolt) -> None:
        self._bolt = bolt
        self._intake = Intake(bolt)
        self._cache: dict[Key, State] = {}
        # Since the last commit: each changed key's inputs, with their record ids.
        self._updates: defaultdict[Key, list[tuple[Tuple, bytes | None]]] = defaultdict(list)

    def take(self, given: Tuples) -> None:
        tups, _, keys, ids, committed = self._intake.admit(given)
        self._load(keys)
        port, applied = self._bolt._squall_port, self._intake.applied
        update, report = self._bolt.update, self._bolt.report
        cache, updates = self._cache, self._updates
        for tup, key, record in zip(tups, keys, ids, strict=True):
            state = cache[key]
            is_new = record is None or not (record in committed or record in applied)
            port.current = (tup,)
            try:
                if is_new:
                    port.refusal = record and _SKIPPED
                    if (returned := update(state, tup)) is not None:
                        _check(returned, state)
                    port.refusal = None
                if (returned := report(state, tup)) is not None:
                    check_returned(returned)
            except Exception as error:
                port.refusal = None
                committed |= self._undo(key)
                self._intake.refuse(tup, error)
            else:
                if is_new:
                    updates[key].append((tup, record))
                    applied[record] = None
        self._intake.hold(tups)

    def _load(self, keys: Sequence[Key]) -> None:
        if missing := list(set(keys).difference(self._cache)):
            with self._intake.or_stop():
                stored = self._intake.scope.get(missing)
                self._cache |= {k: codec.unpack(stored[k]) if k in stored else {} for k in missing}

    def _undo(self, key: Key) -> set[bytes]:
        """Make the key's state anew from the inputs before. Return ids that it has committed."""
        del self._cache[key]
        self._load([key])
        earlier = self._updates.get(key, [])
        with self._intake.or_stop():
            for tup, _ in earlier:
                self._bolt._squall_port.current = (tup,)
                self._bolt.update(self._cache[key], tup)
        if len(earlier) <= _MOST_REDONE:
            return set()
        changes = self._changes()
        ids = set(filter(None, self._intake.applied))
        self._intake.commit(changes)
        return ids

    def _changes(self) -> Changes:
        changes, pack = Changes(), codec.packer()
        for key, inputs in self._updates.items():
            try:
                _add(changes, key, self._cache[key], pack)
            except (TypeError, ValueError, RecursionError) as error:
                self._give_up(key, inputs, error)
        self._updates.clear()
        return changes

    def _give_up(self, key: Key, inputs: list[tuple[Tuple, Any]], error: Exception) -> None:
        del self._cache[key]
        self._load([key])
        for tup, record in inputs:
            self._bolt.fail(tup)
            self._intake.applied.pop(record, None)
        problem = TypeError(f"Cannot store the state of the key {key.decode()}: {error}")
        self._intake.report(problem, inputs[-1][0])

    def commit(self) -> None:
        self._intake.commit(self._changes())
        if len(self._cache) > self._bolt.cached_keys:  # the longest there make way
            kept = list(islice(reversed(self._cache.items()), self._bolt.cached_keys // 2))
            self._cache = dict(reversed(kept))

    def visit(self, visit: Visit) -> None:
        self.commit()
        pages, pack = self._intake.scope.scan(), codec.packer()
        while True:
            with self._intake.or_stop():
                page = next(pages, None)
            if page is None:
                return
            changes = Changes()
            for key, stored in page.items():
                if key.startswith(b"["):  # not left by a window bolt of this name
                    check_returned(visit(codec.values_of(key), state := codec.unpack(stored)))
                    if pack(state) != stored:
                        _add(changes, key, state, pack)
                        self._cache.pop(key, None)
            self._intake.commit(changes)


def _add(changes: Changes, key: Key, state: State, pack: Callable[[Any], bytes]) -> None:
    if state:
        changes.put.append((key, codec.hash_of(key), pack(state)))
    else:
        changes.deleted.append(key)


def _check(returned: object, state: State) -> None:
    check_returned(returned)
    if returned is not state:
        raise TypeError("`update` must change the dict that it is given, not return another")
