"""Bolts with a dict of state for each key."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from squall.runtime.context import Port
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.driver import check_returned
from squall.state.durable import DurableBolt, Intake
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.store.scope import Changes
from squall.stream.python_values import decode, encode_lines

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


class _Originals:
    """Inputs as they came. `update` may change one, or a list of its that the state has taken."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._unread: list[tuple[Sequence[Any], bytes | list[bytes]]] = []
        self._lines: dict[Any, bytes] = {}  # by id

    def keep(self, tups: Tuples) -> None:
        arrival = self._port.arrival or (tups.ids, encode_lines(tups.values))
        if not self._unread or self._unread[-1] is not arrival:
            self._unread.append(arrival)

    def of(self, tup: Tuple) -> Tuple:
        while self._unread:
            ids, lines = self._unread.pop()
            each = lines.splitlines() if isinstance(lines, bytes) else lines
            self._lines.update(zip(ids, each, strict=True))
        return tup._replace(values=tuple.__new__(type(tup.values), decode(self._lines[tup.id])))

    def clear(self) -> None:
        self._unread.clear()
        self._lines.clear()


class _States:
    def __init__(self, bolt: StatefulBolt) -> None:
        self._bolt = bolt
        self._intake = Intake(bolt)
        self._cache: dict[Key, State] = {}
        # Since the last commit: each changed key's inputs, with their record ids.
        self._updates: defaultdict[Key, list[tuple[Tuple, bytes | None]]] = defaultdict(list)
        self._duplicates: defaultdict[Key, list[Tuple]] = defaultdict(list)  # of those inputs
        self._originals = _Originals(bolt._squall_port)

    def take(self, given: Tuples) -> None:
        self._originals.keep(given)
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
                elif record not in committed:
                    self._duplicates[key].append(tup)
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
                self._bolt.update(self._cache[key], self._originals.of(tup))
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
        self._duplicates.clear()
        return changes

    def _give_up(self, key: Key, inputs: list[tuple[Tuple, Any]], error: Exception) -> None:
        del self._cache[key]
        self._load([key])
        for tup, record in inputs:
            self._bolt.fail(tup)
            self._intake.applied.pop(record, None)
        self._bolt.fail_all(self._duplicates[key])
        problem = TypeError(f"Cannot store the state of the key {key.decode()}: {error}")
        self._intake.report(problem, inputs[-1][0])

    def commit(self) -> None:
        self._intake.commit(self._changes())
        self._originals.clear()
        if len(self._cache) > self._bolt.cached_keys:  # the longest there make way
            kept = list(islice(reversed(self._cache.items()), self._bolt.cached_keys // 2))
            self._cache = dict(reversed(kept))

    def visit(self, visit: Visit) -> None:
        self.commit()
        pages, pack = self._intake.scope.scan(), codec.packer()
        first_error = None  # which must not keep the keys after its own from their turn
        while True:
            with self._intake.or_stop():
                page = next(pages, None)
            if page is None:
                break
            changes = Changes()
            for key, stored in page.items():
                if not key.startswith(b"["):  # left by a window bolt of this name
                    continue
                try:
                    check_returned(visit(codec.values_of(key), state := codec.unpack(stored)))
                    if pack(state) != stored:
                        _add(changes, key, state, pack)
                        self._cache.pop(key, None)
                except Exception as error:
                    error.add_note(f"The key was {key.decode()}.")
                    first_error = first_error or error
            self._intake.commit(changes)
        if first_error:
            raise first_error


def _add(changes: Changes, key: Key, state: State, pack: Callable[[Any], bytes]) -> None:
    if state:
        changes.put.append((key, codec.hash_of(key), pack(state)))
    else:
        changes.deleted.append(key)


def _check(returned: object, state: State) -> None:
    check_returned(returned)
    if returned is not state:
        raise TypeError("`update` must change the dict that it is given, not return another")
