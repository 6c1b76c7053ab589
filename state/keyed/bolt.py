"""`StatefulBolt`, which has a dict of state for each key.

`update` changes the cached dict in place, and a commit writes each changed key once. If `update`
raises, it may have left the dict half changed. So that key is loaded again, and the inputs that it
has had since the last commit are applied again. That is cheaper than a copy before each input.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from squall.runtime.context import EncodedBatch
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import check_returned
from squall.sdk.hooks.inspection import placeholder
from squall.state.durable import DurableBolt, DurableOperator
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.store.scope import Changes
from squall.stream.python_values import RefusedValueError, decode, encode_lines

State = dict[Any, Any]
Visit = Callable[[tuple[Any, ...], State], object]
_SKIPPED = "With a record_id, emit in `report`: a replay skips `update`, and would lose its emits"
_MAX_REDONE = 16  # after redoing more inputs than this, commit, so that the next undo is cheap


class StatefulBolt(DurableBolt):
    """Keeps a dict for each key. An input is acked when its change to that is stored."""

    cached_keys = 100_000
    """The most states that a task keeps in memory."""

    @placeholder
    def update(self, state: State, tup: Tuple) -> None:
        """Change the state of this input's key. Not called for a duplicate."""
        raise NotImplementedError

    def report(self, state: State, tup: Tuple) -> None:
        """Emit, and change nothing. Called after `update`, and for a duplicate too."""

    def for_each_state(self, visit: Visit) -> None:
        """On a tick: call `visit(key, state)` for all of this task's keys, and store changes."""
        self.__operator.visit(visit)

    def create_operator(self) -> Processor:
        self.__operator = KeyedOperator(self)
        return self.__operator


class _Originals:
    """Inputs as they arrived. `update` may since have changed a list or dict among their values."""

    def __init__(self) -> None:
        self._unread: list[EncodedBatch] = []
        self._lines: dict[Any, bytes] = {}  # by id

    def keep(self, tups: Tuples, encoded: EncodedBatch | None) -> None:
        arrival = encoded or (tups.ids, encode_lines(tups.values))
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


class KeyedOperator(DurableOperator[StatefulBolt]):
    def __init__(self, bolt: StatefulBolt) -> None:
        super().__init__(bolt)
        self._cache: dict[Key, State] = {}
        # Since the last commit: each changed key's inputs, with their record ids.
        self._updates: defaultdict[Key, list[tuple[Tuple, bytes | None]]] = defaultdict(list)
        self._duplicates: defaultdict[Key, list[Tuple]] = defaultdict(list)  # of those inputs
        self._originals = _Originals()

    def _load(self) -> None:
        """Only open the store: each state is fetched when its key first comes."""
        self._commit()

    def _apply(self, batch: Tuples) -> None:
        self._originals.keep(batch, self.context.encoded_batch)
        tups, _, keys, ids, committed = self.inputs.admit(batch)
        self._fetch(keys)
        context, applied = self.context, self.inputs.applied
        update, report = self.component.update, self.component.report
        cache, updates = self._cache, self._updates
        for tup, key, record in zip(tups, keys, ids, strict=True):
            state = cache[key]
            is_new = record is None or not (record in committed or record in applied)
            context.current = (tup,)
            try:
                if is_new:
                    context.no_emit_reason = record and _SKIPPED
                    if (returned := update(state, tup)) is not None:
                        _check(returned, state)
                    context.no_emit_reason = None
                if (returned := report(state, tup)) is not None:
                    check_returned(returned)
            except Exception as error:
                context.no_emit_reason = None
                committed |= self._undo(key)
                self.inputs.refuse(tup, error)
            else:
                if is_new:
                    updates[key].append((tup, record))
                    applied[record] = None
                elif record not in committed:
                    self._duplicates[key].append(tup)
        self.inputs.hold(tups)

    def _fetch(self, keys: Sequence[Key]) -> None:
        if missing := list(set(keys).difference(self._cache)):
            with self.inputs.restart_on_error():
                stored = self.inputs.scope.get(missing)
                self._cache |= {k: codec.unpack(stored[k]) if k in stored else {} for k in missing}

    def _undo(self, key: Key) -> set[bytes]:
        """Rebuild the key's state without the failed input. Returns any record ids it commits."""
        del self._cache[key]
        self._fetch([key])
        earlier = self._updates.get(key, [])
        with self.inputs.restart_on_error():
            for tup, _ in earlier:
                self.context.current = (tup,)
                self.component.update(self._cache[key], self._originals.of(tup))
        if len(earlier) <= _MAX_REDONE:
            return set()
        changes = self._changes()
        ids = set(filter(None, self.inputs.applied))
        self.inputs.commit(changes)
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
        self._fetch([key])
        for tup, record in inputs:
            self.component.fail(tup)
            self.inputs.applied.pop(record, None)
        self.component.fail_all(self._duplicates[key])
        problem = RefusedValueError(f"Cannot store the state of the key {key.decode()}: {error}")
        self.inputs.report(problem, inputs[-1][0])

    def _commit(self) -> None:
        self.inputs.commit(self._changes())
        self._originals.clear()
        if len(self._cache) > self.component.cached_keys:  # evict the keys that were cached first
            kept = list(islice(reversed(self._cache.items()), self.component.cached_keys // 2))
            self._cache = dict(reversed(kept))

    def visit(self, visit: Visit) -> None:
        self._commit()
        pages, pack = self.inputs.scope.scan(), codec.packer()
        first_error = None  # raised at the end, so that the later keys are still visited
        while True:
            with self.inputs.restart_on_error():
                page = next(pages, None)
            if page is None:
                break
            changes = Changes()
            for key, stored in page.items():
                if not key.startswith(b"["):  # left by a windowed bolt of the same name
                    continue
                try:
                    check_returned(visit(codec.values_of(key), state := codec.unpack(stored)))
                    if pack(state) != stored:
                        _add(changes, key, state, pack)
                        self._cache.pop(key, None)
                except Exception as error:
                    error.add_note(f"The key was {key.decode()}.")
                    first_error = first_error or error
            self.inputs.commit(changes)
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
