"""Runs a `StatefulBolt`: caches its states, and takes back what a failed input has changed.

`update` changes the cached dict in place, and a *savepoint* packs each changed key once. If
`update` raises, it may have left the dict half changed. So that key is loaded again, and its inputs
since the last savepoint are applied again. That is cheaper than a copy before each input.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from squall.checkpoints.messages import Cut
from squall.runtime.context import EncodedBatch
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import check_returned
from squall.state.durable import Admitted, DurableOperator
from squall.state.keyed.hooks import KeyedHooks, State
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.stream.python_values import RefusedValueError, decode, encode_lines

Visit = Callable[[tuple[Any, ...], State], object]
InputHook = Callable[[State, Tuple], object]
Input = tuple[Tuple, Key, bytes | None]  # with its record id
_SKIPPED = "With a record_id, emit in `report`: a replay skips `update`, and would lose its emits"
_MAX_REDONE = 16  # after redoing more inputs than this, a savepoint makes the next undo cheap
_SAVEPOINT_INPUTS = 20_000  # bounds the inputs that are kept for an undo


class Originals:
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


class KeyedOperator(DurableOperator[KeyedHooks]):
    def __init__(self, bolt: KeyedHooks) -> None:
        super().__init__(bolt)
        self._cache: dict[Key, State] = {}
        # Since the last savepoint: each changed key's inputs, with their record ids.
        self._updates: defaultdict[Key, list[tuple[Tuple, bytes | None]]] = defaultdict(list)
        self._applied: dict[bytes | None, None] = {}  # those record ids
        self._originals = Originals()
        self._inputs = 0  # how many those are
        self._is_redoing = False

    def _load(self) -> None:
        """Each state is fetched when its key first comes."""
        self._inputs = 0
        for each in self._cache, self._updates, self._applied, self._originals:
            each.clear()

    def _apply(self, inputs: Admitted) -> None:
        tups, _, keys, _, seen = inputs
        self._originals.keep(tups, self._encoded(tups))
        self._fetch(keys)
        context, applied = self.context, self._applied
        update, report = self._hooks_for(inputs)
        cache, updates = self._cache, self._updates
        for tup, key, record in self._inputs_of(inputs):
            state = cache[key]
            is_new = record is None or not (record in seen or record in applied)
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
                self._fail(tup, error)
                seen |= self._undo(key)
            else:
                if is_new:
                    updates[key].append((tup, record))
                    applied[record] = None
        self._inputs += len(tups)
        if self._inputs >= _SAVEPOINT_INPUTS:
            self._release_inputs()

    def _encoded(self, tups: Tuples) -> EncodedBatch | None:
        return self.context.encoded_batch

    def _inputs_of(self, inputs: Admitted) -> Iterable[Input]:
        """Those that the hooks are to get now."""
        return zip(inputs.tups, inputs.keys, inputs.ids, strict=True)

    def _hooks_for(self, inputs: Admitted) -> tuple[InputHook, InputHook]:
        return self.component.update, self.component.report

    def _fetch(self, keys: Sequence[Key]) -> None:
        if missing := list(set(keys).difference(self._cache)):
            stored = self.state.get(missing)
            self._cache |= {k: codec.unpack(stored[k]) if k in stored else {} for k in missing}

    def _undo(self, key: Key) -> set[bytes]:
        """Rebuild the key's state without the failed input. Returns any record ids it saves."""
        del self._cache[key]
        self._fetch([key])
        earlier = self._updates.get(key, [])
        with self._redoing():
            for tup, _ in earlier:
                self.component.update(self._cache[key], self._originals.of(tup))
        return self._savepoint() if len(earlier) > _MAX_REDONE else set()

    @contextmanager
    def _redoing(self) -> Iterator[None]:
        """A block in which `update` is called for the second time, so its emits are dropped."""
        self._is_redoing = True
        try:
            with suppress(_Redone), self.context.own_call():
                yield
                raise _Redone
        finally:
            self._is_redoing = False

    def _savepoint(self) -> set[bytes]:
        """Pack the changed states. Returns the record ids that are now in `state`."""
        pack = codec.packer()
        for key in self._updates:
            try:
                self._put(key, self._cache[key], pack)
            except (TypeError, ValueError, RecursionError):
                self._salvage(key)
        ids = set(filter(None, self._applied))
        self.state.add_seen(list(ids))
        self._updates.clear()
        self._applied.clear()
        return ids

    def _put(self, key: Key, state: State, pack: Callable[[Any], bytes]) -> None:
        if state:
            self.state.put(key, codec.hash_of(key), pack(state))
        else:
            self.state.delete(key)

    def _salvage(self, key: Key) -> list[Tuple]:
        """The key's state cannot be stored. Set aside the inputs that cause that, which have
        been acked already. Returns the others."""
        kept = []
        del self._cache[key]
        for tup, record in self._updates[key]:
            self._fetch([key])
            try:
                with self._redoing():
                    self.component.update(self._cache[key], self._originals.of(tup))
                self._put(key, self._cache[key], codec.pack)
                kept.append(tup)
            except Exception as error:
                del self._cache[key]
                self._applied.pop(record, None)
                text = f"Cannot store the state of the key {key.decode()}: {error}"
                self._set_aside_acked(self._originals.of(tup), RefusedValueError(text))
        self._fetch([key])
        return kept

    def _set_aside_acked(self, tup: Tuple, error: Exception) -> None:
        self.context.dead_letter(tuple(tup.values), str(error), tup.component, tup.stream)
        self.component.raise_exception(error, tup)

    def _flush(self) -> Cut:
        self._release_inputs()
        return Cut()

    def _release_inputs(self) -> None:
        self._savepoint()
        self._originals.clear()
        self._inputs = 0
        self._evict()

    def _evict(self) -> None:
        """Keep the keys that were cached last. The caller has made a savepoint."""
        if len(self._cache) > self.component.cached_keys:
            kept = list(islice(reversed(self._cache.items()), self.component.cached_keys // 2))
            self._cache = dict(reversed(kept))

    def visit(self, visit: Visit) -> None:
        if not self.is_restored:
            raise RuntimeError("The state is not there yet in `initialize`. Visit it on a tick.")
        self._savepoint()
        pages, pack = self.state.scan(), codec.packer()
        first_error = None  # raised at the end, so that the later keys are still visited
        while True:
            with self.restart_on_error():
                page = next(pages, None)
            if page is None:
                break
            for key, stored in page.items():
                if not key.startswith(b"["):  # a row of timers, or one that windows have left
                    continue
                try:
                    with self.context.own_call():
                        check_returned(visit(codec.values_of(key), state := codec.unpack(stored)))
                        has_changed = pack(state) != stored
                    if has_changed:
                        self._put(key, state, pack)
                        self._cache.pop(key, None)
                        self.context.request_checkpoint()
                except Exception as error:
                    error.add_note(f"The key was {key.decode()}.")
                    first_error = first_error or error
        if first_error:
            raise first_error


class _Redone(Exception):
    pass


def _check(returned: object, state: State) -> None:
    check_returned(returned)
    if returned is not state:
        raise TypeError("`update` must change the dict that it is given, not return another")
