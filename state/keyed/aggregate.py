"""A stock bolt that keeps counts, sums and the like for each key."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Context, Decimal
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from squall.runtime.tuples import Tuple
from squall.sdk.component import any_parameter_names
from squall.sdk.options import ConfigurableBolt, Feed, OptionError, Options, feeds_of
from squall.state.durable import check_feeds, listed
from squall.state.keyed.bolt import StatefulBolt
from squall.state.keyed.hooks import State

_EXACT = Context(prec=1000)  # digits; the default of 28 would round a numeric(36,18)
_CALL = re.compile(r"\s*(\w+)\s*(?:\(\s*(.*?)\s*\))?\s*")


class KeyedOptions(Options, frozen=True, kw_only=True):
    key: Annotated[
        str | tuple[str, ...],
        "The fields that its inputs are grouped by, which it emits first. None for `GLOBAL`.",
    ] = ()
    record_id: Annotated[
        str | tuple[str, ...], "Fields that tell records apart. Name them to drop duplicates."
    ] = ()
    dedupe_secs: Annotated[
        Annotated[float, Meta(gt=0, le=1e10)], "Running time for which record ids are kept."
    ] = StatefulBolt.dedupe_secs

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        check_feeds(feeds, self.record_id)
        for feed in feeds:
            if list(feed.key or ()) != list(listed(self.key)):
                raise OptionError(
                    f"the option key is {list(listed(self.key))}, and the input from "
                    f"[{feed.component}] is grouped by {list(feed.key or ())}. They must agree."
                )


def _number(value: Any) -> Any:
    if type(value) not in (int, float, Decimal) or value != value:
        raise TypeError(f"{value!r} is not a number")
    return value


def _add(total: Any, value: Any) -> Any:
    """Decimals add up exactly. Python cannot add one to a float, so that becomes a Decimal too."""
    if type(_number(value)) is Decimal or type(total) is Decimal:
        return _EXACT.add(Decimal(str(total)), Decimal(str(value)))
    return total + value


def _ordered(value: Any) -> Any:
    """As a key's first value, any other would stay for good."""
    if isinstance(value, dict) or value != value:
        raise TypeError(f"{value!r} is neither less nor more than other values")
    return value


class _Function(NamedTuple):
    first: Callable[[Any], Any]
    step: Callable[[Any, Any], Any]
    result: Callable[[Any], Any] | None = None
    empty: Any = None


_FUNCTIONS = {
    "count": _Function(lambda _: 1, lambda count, _: count + 1, empty=0),
    "sum": _Function(_number, _add, empty=0),
    "min": _Function(_ordered, min),
    "max": _Function(_ordered, max),
    "first": _Function(lambda value: value, lambda first, _: first),
    "last": _Function(lambda value: value, lambda _, value: value),
    "mean": _Function(
        lambda value: [_number(value), 1],
        lambda pair, value: [_add(pair[0], value), pair[1] + 1],
        lambda pair: pair[0] / pair[1],
    ),
}


def _parsed(text: str) -> tuple[str, str | None]:
    """The function's name, and its field."""
    match = _CALL.fullmatch(text)
    name, field = (match[1].lower(), match[2]) if match else ("", None)
    field = None if field in ("", "*") else field
    if name not in _FUNCTIONS or not (field or name == "count"):
        calls = ", ".join(f"{each}(FIELD)" for each in _FUNCTIONS)
        raise OptionError(f"compute cannot hold {text!r}. It takes count, {calls}")
    return name, field


class AggregateOptions(KeyedOptions, frozen=True, kw_only=True):
    prefix = "aggregate"

    compute: Annotated[
        dict[str, str],
        "For each further field that it emits: `count`, or `count`, `sum`, `min`, `max`, `mean`, "
        "`first` or `last` of a field, as in `sum(bytes)`. Nulls are passed over.",
    ] = {}
    expire_secs: Annotated[
        Annotated[float, Meta(gt=0, lt=1e10)] | None,
        "A key starts afresh once it has had no input for this long, by the clock.",
    ] = None

    @property
    def calls(self) -> dict[str, tuple[str, str | None]]:
        return {name: _parsed(text) for name, text in (self.compute or {"count": "count"}).items()}

    def outputs(self) -> Sequence[str]:
        return [*listed(self.key), *self.calls]

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        for feed in feeds:
            feed.positions([field for _, field in self.calls.values() if field], "compute")


class AggregateBolt(ConfigurableBolt[AggregateOptions], StatefulBolt):
    """For each input, emits its key and that key's aggregates so far. By default it counts."""

    options_type = AggregateOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        options = self.options
        self.record_id, self.dedupe_secs = options.record_id, options.dedupe_secs
        self.expire_secs = options.expire_secs
        # Stored by what they compute, so that an update may rename, add or change them.
        calls = [(f"{name}({field or ''})", name, field) for name, field in options.calls.values()]
        self._results = [(slot, *_FUNCTIONS[name][2:]) for slot, name, _ in calls]
        self._keys, self._steps = {}, {}
        for feed in feeds_of(context):
            self._keys[feed.component, feed.stream] = feed.positions(feed.key or (), "key")
            self._steps[feed.component, feed.stream] = [
                (slot, field and feed.fields.index(field), *_FUNCTIONS[name][:2])
                for slot, name, field in dict.fromkeys(calls)
            ]

    def update(self, state: State, tup: Tuple) -> None:
        for slot, position, first, step in self._steps[tup.component, tup.stream]:
            value = True if position is None else tup.values[position]
            if value is not None:
                state[slot] = step(state[slot], value) if slot in state else first(value)

    def report(self, state: State, tup: Tuple) -> None:
        values = tup.values
        row = [values[position] for position in self._keys[tup.component, tup.stream]]
        for slot, result, empty in self._results:
            row.append(result(state[slot]) if result and slot in state else state.get(slot, empty))
        self.emit(row)
