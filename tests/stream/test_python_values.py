"""Python values arrive as they were sent, and as plain JSON for everyone else."""

import base64
import json
import subprocess
import sys
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.runtime.fields import Fields
from squall.stream.python_values import (
    encode_line,
    encode_lines,
    for_messagepack,
    quote_long_decimals,
    strict_json,
)
from squall.stream.values import as_array, decode, stable_hash

ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
TEXT = st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(
    ["\ud800", "null", '\t"aGk="', "],[", "a\nb\r\u2028"]
)
VALUES = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.integers(-(10**30), 10**30), st.floats()),
        *(TEXT, st.binary(), st.datetimes(timezones=ZONES).map(lambda each: each.replace(fold=0))),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def received(rows):
    lines = encode_lines(rows)
    assert len(lines.splitlines()) == len(rows)
    return [list(each) for each in Fields(["value"]).read(as_array(lines))]


def as_text(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()


@given(st.lists(VALUES, min_size=1, max_size=4))
def test_a_python_bolt_gets_the_same_values(values):
    rows = [[each] for each in values]
    assert repr(received(rows)) == repr(rows)  # tells 1 from 1.0, and finds NaN equal to itself


@given(VALUES)
def test_a_shell_bolt_gets_json(value):
    expected = json.loads(json.dumps([value], default=as_text))
    assert repr(json.loads(encode_line([value]))) == repr(expected)


@dataclass(frozen=True)
class Reading:
    level: object


class Order(pydantic.BaseModel):
    price: Decimal
    tags: set[str]
    shop: pydantic.HttpUrl


@pytest.mark.parametrize("beside", [0, float("nan"), 10**30])
@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (namedtuple("Point", "x y")(1, float("inf")), [1, float("inf")]),
        (OrderedDict(a=float("inf")), {"a": float("inf")}),
        ({1: "a", None: "b", 2.5: "c"}, {"1": "a", "null": "b", "2.5": "c"}),
        (defaultdict(list, a=[1]), {"a": [1]}),
        ({np.int64(1): np.uint64(2**64 - 1)}, {"1": 2**64 - 1}),
        (np.float32(0.5), 0.5),
        (np.float32("inf"), float("inf")),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.array(7), 7),
        (np.datetime64("2027-01-02"), date(2027, 1, 2)),
        (np.datetime64("2027-01-02T03:04:05.000006000"), datetime(2027, 1, 2, 3, 4, 5, 6)),
        (np.timedelta64(3000, "ns"), timedelta(microseconds=3)),
        (np.datetime64("NaT", "ns"), None),
        (type("Day", (date,), {})(2027, 1, 2), date(2027, 1, 2)),
        (type("Money", (Decimal,), {"__str__": lambda _: "$1"})("1.00"), Decimal("1.00")),
        (Path("a/b"), "a/b"),
        (
            Order(price="0.10", tags=["a"], shop="http://shop/"),
            {"price": Decimal("0.10"), "tags": {"a"}, "shop": "http://shop/"},
        ),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Enum("Colour", {"RED": "red"}).RED, "red"),
        (Reading(b"hi"), {"level": b"hi"}),
        (Reading(float("inf")), {"level": float("inf")}),
        (bytearray(b"hi"), b"hi"),
    ],
)
def test_other_types_become_plain_ones(sent, expected, beside):
    assert repr(received([[[sent, beside]]])[0][0][0]) == repr(expected)


@given(
    st.decimals()
    | st.dates()
    | st.timedeltas()
    | st.times(timezones=ZONES).filter(lambda t: not t.fold),
    VALUES,
)
def test_decimals_and_times_arrive_as_they_were(value, beside):
    value = Decimal("NaN") if isinstance(value, Decimal) and value.is_nan() else value
    rows = [[[value, {"in": value}, beside]]]
    assert repr(received(rows)) == repr(rows)


MEMBERS = st.recursive(
    st.none() | st.integers() | TEXT | st.binary() | st.dates() | st.just(10**30),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=5,
)


@given(st.sets(MEMBERS, max_size=4) | st.frozensets(MEMBERS, max_size=4))
def test_a_set_arrives_as_it_was(value):
    [[[got, _]]] = received([[[value, None]]])
    assert (type(got), got) == (type(value), value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array([0.1, np.nan, -np.inf], "float32"),
        np.array([2**64 - 1], "uint64"),
        np.array([[True], [False]]),
        np.empty((0, 4)),
        np.empty((2, 0, 3), "float16"),
        np.array(["a\tb", "],["]),
        np.array([b"\xff", b""]),
        np.array(["2027-01-02T03:04:05.123456789", "NaT"], "M8[ns]"),
        np.array([1, "NaT"], "m8[ns]"),
        np.fromiter([[1, 2], [Decimal("1.10"), None]], object),
    ],
    ids=lambda array: array.dtype.str,
)
def test_an_array_keeps_its_dtype_and_shape(array):
    for [got] in received([[array], [array]]):
        assert (got.dtype, got.shape) == (array.dtype, array.shape)
        assert repr(got.tolist()) == repr(array.tolist())


LONG = "9007199254740993.01"


@pytest.mark.parametrize(
    ("sent", "text", "without_marks"),
    [
        (Decimal(LONG), LONG, LONG),
        (Decimal("1.10"), "1.10", 1.1),
        (Decimal("7"), "7", 7),
        (date(2027, 1, 2), '"2027-01-02"', "2027-01-02"),
        (time(3, 4, tzinfo=UTC), '"03:04:00+00:00"', "03:04:00+00:00"),
        (timedelta(1, 30), '"P1DT30S"', "P1DT30S"),
        ({"b", "c", "a"}, '["a","b","c"]', ["a", "b", "c"]),
        (np.eye(2, dtype=int), "[[1,0],[0,1]]", [[1, 0], [0, 1]]),
    ],
)
def test_what_other_readers_get(sent, text, without_marks):
    line = encode_line([sent])
    assert b"".join(line.split()) == f"[{text}]".encode()
    assert stable_hash(decode(line)) == stable_hash([json.loads(text)])
    assert repr(json.loads(quote_long_decimals(line))) == repr([without_marks])
    assert repr(for_messagepack(sent)) == repr(without_marks)


@pytest.mark.parametrize(
    ("beside", "text"),
    [
        ("a NaN", '"a NaN"'),
        (Decimal("-Infinity"), "null"),
        ('\ud800" NaN', r'"\ud800\" NaN"'),
        (np.array([[1, np.nan]]), "[[1.0,null]]"),
        (date(2027, 1, 2), '"2027-01-02"'),
    ],
)
def test_strict_json_keeps_a_decimals_digits(beside, text):
    assert strict_json([Decimal(LONG), beside]) == f"[{LONG},{text}]".encode()


def test_messagepack_gets_a_huge_whole_number_as_text():
    assert [for_messagepack(each) for each in (2**64, Decimal(2**64))] == [str(2**64)] * 2


class Nanos(datetime):
    def isoformat(self, *_):
        return "2027-01-02T03:04:05.123456789"


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (object(), "builtins.object"),
        ([Fraction(1, 3)], "fractions.Fraction"),
        ({datetime.min: 1}, "datetime.datetime"),
        ({Reading(1)}, "builtins.set whose members would arrive as dicts"),
        (Nanos(2027, 1, 2), "test_python_values.Nanos"),
        (time(1, tzinfo=ZoneInfo("Europe/Paris")), "datetime.time in Europe/Paris"),
        (np.datetime64(1, "ns"), "numpy.datetime64"),
        (np.timedelta64(1, "M"), "numpy.timedelta64"),
        (np.complex64(1), "numpy.complex64"),
        (np.zeros(1, complex), "numpy.ndarray whose dtype is complex128"),
        (np.ma.array([1], mask=[True]), "numpy.ma.MaskedArray"),
        (pydantic.RootModel[pydantic.SecretStr]("x"), "pydantic.types.SecretStr"),
    ],
)
def test_a_value_that_cannot_travel_is_named_with_its_module(value, named):
    with pytest.raises(TypeError, match=f"of type (.*\\.)?{named}"):
        encode_line([value])


def test_other_values_load_neither_numpy_nor_pydantic():
    program = """if True:
        import contextlib, decimal, sys
        from squall.state.store import codec
        codec.unpack(codec.pack(codec.values_of(codec.keys_of([[{decimal.Decimal(1)}]])[0])))
        for refuse in codec.pack, lambda value: codec.keys_of([[value]]):
            with contextlib.suppress(TypeError):
                refuse(object())
        print({"numpy", "pydantic"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"


@pytest.mark.parametrize("row", ["word", {"a": 1}, None, b"x"])
def test_a_tuple_must_be_a_list(row):
    with pytest.raises(TypeError, match="must be a list of values"):
        encode_lines([row])
