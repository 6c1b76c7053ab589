"""Python values arrive as they were sent, and as plain JSON for everyone else."""

import base64
import json
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.runtime.fields import Fields
from squall.stream.python_values import encode_line, encode_lines
from squall.stream.values import as_array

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


@dataclass
class Reading:
    level: object


@pytest.mark.parametrize("beside", [0, float("nan"), 10**30])
@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (namedtuple("Point", "x y")(1, float("inf")), [1, float("inf")]),
        (OrderedDict(a=float("inf")), {"a": float("inf")}),
        ({1: "a", None: "b", 2.5: "c"}, {"1": "a", "null": "b", "2.5": "c"}),
        (Decimal("1.25"), 1.25),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Enum("Colour", {"RED": "red"}).RED, "red"),
        (Reading(b"hi"), {"level": b"hi"}),
        (Reading(float("inf")), {"level": float("inf")}),
        (bytearray(b"hi"), b"hi"),
    ],
)
def test_other_types_become_plain_ones(sent, expected, beside):
    assert received([[[sent, beside]]])[0][0][0] == expected


@pytest.mark.parametrize("value", [{1}, object(), date(2027, 1, 1), {datetime.min: 1}])
def test_a_value_that_cannot_travel_is_named(value):
    with pytest.raises(TypeError, match=r"of type (set|object|date)"):
        encode_line([value])


@pytest.mark.parametrize("row", ["word", {"a": 1}, None, b"x"])
def test_a_tuple_must_be_a_list(row):
    with pytest.raises(TypeError, match="must be a list of values"):
        encode_lines([row])
