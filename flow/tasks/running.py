"""Running aggregates, and the state that DRPC is answered from. Each key has one value.

Values are cached by their key's identity, so a record costs a look-up in a dict. A value that a
function could change in place is cached packed. So later records do not change a result that has
been passed on, and a function that raises leaves no trace.
"""

from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Any

from squall.checkpoints.messages import Cut
from squall.checkpoints.plan import Declaration, Role
from squall.flow.calls import Errors
from squall.flow.plan.graph import ANSWER_STREAM
from squall.flow.plan.steps import Running
from squall.flow.tasks.batch import Batch, plain_record
from squall.flow.tasks.bundles import SCALARS, Bundle
from squall.flow.tasks.keys import Memo, hash_of, identities, stored_key
from squall.flow.tasks.stage import DurableStage, FlowTask
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.state.durable import DurableBolt
from squall.state.store import codec
from squall.stream.python_values import strict_json

_MOST_CACHED = 200_000  # keys
_NOTHING = object()  # the value of a key that has had no record


class _Packed(bytes):
    __slots__ = ()


class _ValueOperator(DurableStage):
    def _load(self) -> None:
        self._changed: dict[Any, Any] = {}  # the values of the keys that the next cut stores
        self._values: dict[Any, Any] = {}  # as of the last cut
        self._rows = Memo(lambda key: (stored_key(key), hash_of(key)))  # a name and its hash

    def _will_change(self, keys: Iterable[Any], default: Any) -> None:
        """Put those keys' values into `_changed`."""
        changed, values = self._changed, self._values
        new = set(filterfalse(changed.__contains__, keys))
        missing = [key for key in new if key not in values]
        stored = self.state.get(names := [self._rows[key][0] for key in missing]) if missing else {}
        changed |= {key: values.get(key, default) for key in new}
        if stored:
            changed |= {
                k: _cached(stored[n]) for k, n in zip(missing, names, strict=True) if n in stored
            }

    def process(self, batch: Tuples) -> None:
        if len(self._changed) >= _MOST_CACHED:
            self._flush()
        super().process(batch)

    def _flush(self) -> Cut:
        pack, put, rows = codec.packer(), self.state.put, self._rows
        for key, value in self._changed.items():
            if value is not _NOTHING:
                put(*rows[key], bytes(value) if type(value) is _Packed else pack(value))
        if len(self._values) >= _MOST_CACHED:
            self._values = {}
        self._values |= self._changed
        self._changed = {}
        return Cut()


def _cached(packed: bytes) -> Any:
    return value if type(value := codec.unpack(packed)) in SCALARS else _Packed(packed)


class _RunningOperator(_ValueOperator):
    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        keys, errors = bundle.keys or [], Errors()
        if bundle.values is None:
            results = self._count(identities(keys))
        else:
            results = self._fold(identities(keys), bundle.values, errors)
        batch = Batch(list(zip(keys, results, strict=True)), bundle.times, bundle.progress)
        for at, error in errors.items():
            self.task.failures.of_input(error, bundle.part(at, at + 1), tup.component, tup.stream)
        self.task.run_steps(batch.without(errors) if errors else batch)

    def _count(self, keys: list[Any]) -> list[int]:
        counts, results = self._changed, list[int]()
        while len(results) < len(keys):
            try:
                for key in keys[len(results) :] if results else keys:
                    counts[key] = count = counts[key] + 1
                    results.append(count)
            except KeyError:
                self._will_change(keys[len(results) :], 0)
        return results

    def _fold(self, keys: list[Any], values: list[Any], errors: Errors) -> list[Any]:
        step = self.task.head
        assert isinstance(step, Running) and step.aggregate.add
        self._will_change(keys, _NOTHING)
        first, add, cache = step.aggregate.first, step.aggregate.add, self._changed
        pack, results = codec.packer(), list[Any]()
        for key, value in zip(keys, values, strict=True):
            try:
                if (old := cache[key]) is _NOTHING:
                    new = first(value)
                else:
                    new = add(codec.unpack(old) if type(old) is _Packed else old, value)
                cache[key] = new if type(new) in SCALARS else _Packed(pack(new))
            except Exception as error:
                errors[len(results)], new = error, None
            results.append(new)
        return results


class _ServingOperator(_ValueOperator):
    """Its keys are text, as in a request."""

    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        self._changed.update(zip(bundle.keys or (), bundle.values or (), strict=True))

    def process(self, batch: Tuples) -> None:
        if batch.component != f"{self.task.component_name}-requests":
            return super().process(batch)
        for tup in batch:
            with self.restart_on_error():
                value = plain_record(self._value_of(tup.values[0]))
            try:
                self.context.emit(
                    [strict_json(value).decode(), tup.values[1]], ANSWER_STREAM, [tup]
                )
            except (TypeError, ValueError) as error:
                self._fail(tup, error)
        return self.context.ack(batch.ids)

    def _value_of(self, key: str) -> Any:
        for values in self._changed, self._values:
            if key in values:
                return values[key]
        packed = self.state.get([name := stored_key(key)]).get(name)
        return None if packed is None else codec.unpack(packed)


class RunningTask(FlowTask, DurableBolt):
    @classmethod
    def declaration(cls, conf: Mapping[str, Any]) -> Declaration:
        return Declaration(Role.STATE, needs_checkpoints=True)

    def create_operator(self) -> Processor:
        return _RunningOperator(self)


class ServingTask(RunningTask):
    def create_operator(self) -> Processor:
        return _ServingOperator(self)
