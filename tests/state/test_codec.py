"""Stored values come back as they were, and a key stays with its route."""

from collections import Counter, OrderedDict, defaultdict
from datetime import UTC, date, time
from decimal import Decimal
from enum import Enum, IntFlag
from fractions import Fraction
from functools import partial
from uuid import UUID

import msgpack
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall import Bolt
from squall.state import StatefulBolt
from squall.state.store import codec, objects
from squall.stream import python_values, values
from squall.testing import BoltTester

LONG = Decimal("9007199254740993.01")
Colour, Access = Enum("Colour", "RED GREEN"), IntFlag("Access", "READ WRITE")


class Line(pydantic.BaseModel, frozen=True):
    price: Decimal
    colour: Colour = Colour.RED


class Cart(pydantic.BaseModel, extra="allow"):
    lines: list[Line] = pydantic.Field(alias="Lines")
    cents: int = pydantic.Field(0, exclude=True)
    _visits: int = 0

    @pydantic.field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


def restored(value):
    data = codec.pack(value)
    objects._classes.clear()  # as in a new process
    found = codec.unpack(data)
    assert codec.pack(found) == data
    return found


@pytest.mark.parametrize(
    "value",
    [
        *(time(1, 2, 3, 4, UTC), UUID(int=1), Colour.GREEN, Access.READ | Access.WRITE),
        *(defaultdict(list, a=[1]), defaultdict(Counter), defaultdict(None, {date.min: 1})),
        defaultdict(partial(defaultdict, int), a=defaultdict(int, b=1)),
        OrderedDict(b=1, a=2),
        *(np.int8(1), np.float64(0.1), np.float32("nan"), np.bool_(True), np.complex64(1j)),
        *(np.str_("é"), np.str_(""), np.bytes_(b"a"), np.datetime64(1, "ns"), {np.int64(1): 2}),
        *(np.arange(6, dtype=">i2").reshape(2, 3).T, np.empty((0, 4)), np.array(7)),
        *(np.array(["a", "bc"]), np.array([[LONG], [None]])),
        pydantic.RootModel[list[int]]([1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_it_was(value):
    found = restored(value)
    assert (type(found), repr(found)) == (type(value), repr(value))


def test_a_restored_array_can_be_changed():
    array = restored(np.zeros(2))
    array += 1
    assert array.tolist() == [1, 1]


def test_a_model_comes_back_whole_and_is_not_validated_again():
    cart = Cart(Lines=[{"price": LONG}], cents=2, note="extra")
    cart._visits = 3
    found = restored(cart)
    assert found == cart
    assert (found.cents, found._visits, found.note, found.lines[0].price) == (200, 3, "extra", LONG)


def stored_model(name, fields):
    return msgpack.packb(msgpack.ExtType(17, codec.pack([name, fields, list(fields), {}])))


def test_a_record_whose_class_is_missing_shows_its_fields_as_they_are():
    data = msgpack.packb(msgpack.ExtType(19, codec.pack(["shop.Seen", {"n": [2]}])))
    assert repr(codec.unpack(data)) == "<shop.Seen: {'n': 2}>"


def test_a_field_that_a_model_has_gained_takes_its_default():
    assert codec.unpack(stored_model(f"{__name__}.Line", {"price": LONG})) == Line(price=LONG)


@pytest.mark.parametrize("name", ["shop.Renamed", "collections.Counter", "this.s"])
def test_a_name_that_is_no_loaded_model_is_neither_called_nor_lost(name, capsys):
    data = stored_model(name, {"price": 1})
    found = codec.unpack(data)
    with pytest.raises(AttributeError, match=f"holds a {name}, which this process has not defined"):
        found.price += 1
    assert "{'price': 1}" in repr(found)
    assert codec.pack(found) == data
    assert not capsys.readouterr().out  # importing `this` prints


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Fraction(1, 3), "of type fractions.Fraction"),
        (type("Mine", (dict,), {})(), "test_codec.Mine"),
        (defaultdict(lambda: 1), "defaultdict whose factory is .*lambda.*partial"),
        (np.ma.array([1]), "numpy.ma.MaskedArray"),
        (np.zeros(1, "i4,i4"), "numpy.ndarray whose dtype is"),
    ],
)
def test_a_refusal_names_the_type_with_its_module(value, message):
    with pytest.raises(TypeError, match=message):
        codec.pack({"in": [value]})


@pytest.mark.parametrize(
    ("digits", "key"),
    [
        ("1.10", b"[1.1]"),
        ("7", b"[7]"),
        ("7.00", b"[7.0]"),
        ("1E+2", b"[100.0]"),
        ("NaN", b"[NaN]"),
    ],
)
def test_a_decimal_that_a_plain_number_holds_has_that_numbers_key(digits, key):
    assert codec.keys_of([[Decimal(digits)]]) == [key]


def test_decimals_that_round_to_one_float_have_their_own_keys():
    first, padded, other = codec.keys_of([[LONG], [Decimal(f"{LONG}00")], [LONG + Decimal("0.01")]])
    assert first == padded != other
    assert codec.values_of(first) == (LONG,)


DECIMALS = st.decimals() | st.builds("{}E{}".format, st.integers(), st.integers(-400, 400)).map(
    Decimal
)


@given(DECIMALS | st.dates() | st.sets(DECIMALS.filter(Decimal.is_finite)) | st.just(np.eye(2)))
def test_a_key_has_the_hash_of_its_route(value):
    line = python_values.encode_line([value])
    [key] = codec.keys_of([python_values.decode(line)])
    assert codec.hash_of(key) == values.stable_hash(values.decode(line))


def test_a_bolt_keeps_all_digits_across_a_restart():
    class Total(StatefulBolt):
        outputs = ["totals"]

        def update(self, state, tup):
            state.setdefault("by shop", defaultdict(Decimal))["a"] += tup.values.amount

        def report(self, state, tup):
            self.emit([state["by shop"]])

    with BoltTester(Total, ["day", "amount"], key=["day"]) as tester:
        tester.send([date(2027, 1, 2), LONG])
        tester.restart()
        tester.send([date(2027, 1, 2), Decimal("0.01")])
        assert tester.emitted()[-1] == ({"a": Decimal("9007199254740993.02")},)


def test_a_tester_raises_the_refusal_of_an_emit():
    class Thirds(Bolt):
        outputs = ["third"]

        def process(self, tup):
            self.emit([Fraction(1, 3)])

    with (
        BoltTester(Thirds, ["n"]) as tester,
        pytest.raises(TypeError, match=r"fractions\.Fraction"),
    ):
        tester.send([1])
