"""How a tap shows a tuple's values."""

import json
from datetime import date
from decimal import Decimal

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.stream.python_values import encode_line
from squall.stream.tap import Tap, shown_values

_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
_JSON = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def shown(*values):
    return shown_values(encode_line(values).rstrip(b"\n"))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (b"hello", "b'hello'"),
        ("aGVsbG8=", '"aGVsbG8="'),
        ("\U0001f600 é", '"\U0001f600 é"'),
        ("\ud800", '"\\ud800"'),
        (float("nan"), "NaN"),
        (Decimal("1.50"), "Decimal(1.50)"),
        (
            {"on": date(2030, 1, 2), "of": [{b"\xff"}]},
            """{"on":date(2030-01-02),"of":[set([b'\\xff'])]}""",
        ),
        (numpy.array([[1, 2], [3, 4]]), "array([[1,2],[3,4]])"),
    ],
)
def test_a_value_is_shown_as_it_is_whatever_is_beside_it(value, text):
    assert shown(value) == (text,)
    assert shown(2**70, value, "],") == (str(2**70), text, '"],"')


@given(st.lists(_JSON, max_size=4))
def test_what_json_has_is_shown_as_json(values):
    assert json.dumps(list(map(json.loads, shown(*values)))) == json.dumps(values)


def test_a_long_value_is_cut_with_a_mark_and_costs_the_others_nothing():
    long, numbers, last = shown("x" * 100_000, list(range(10_000)), "last")
    assert long.endswith("x... (100,002 bytes)") and numbers.endswith(" bytes)")
    assert len(long) < 600 and last == '"last"'


@given(st.text('[]{}",\t 1a\\', max_size=12))
def test_no_payload_makes_it_raise(text):
    assert all(isinstance(each, str) for each in shown_values(f"[{text}".encode()))


def test_large_tuples_are_sampled_less_often():
    tap = Tap(["default"], 20)
    tap.keep("default", encode_line(["x" * (1 << 20)]))
    assert not tap.wants("default")
    assert len(tap.take()) == 1 and tap.wants("default")
