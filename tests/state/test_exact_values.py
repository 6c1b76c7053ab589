"""Decimals and other values that JSON lacks, through the stock bolts and the other protocols."""

import json
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction

import msgpack
import numpy as np
import pytest

from squall.connectors.formats.staging import RowEncoder
from squall.connectors.kafka.records import serialize
from squall.multilang.shell.framing import END
from squall.multilang.shell.messagepack import pack
from squall.runtime.python.plain import as_message
from squall.state import AggregateBolt, StatefulBolt
from squall.state.times import UNITS, micros
from squall.stream.python_values import encode_value
from squall.testing import BoltTester

LONG = "9007199254740993.010000000000000001"
ROW = [Decimal(LONG), Decimal("1.10"), date(2027, 1, 2), timedelta(1), {2, 1}, np.eye(1)]
PLAIN = [LONG, 1.1, "2027-01-02", "P1D", [1, 2], [[1.0]]]


def test_messagepack_and_plain_multilang_lose_no_digit():
    assert msgpack.unpackb(pack(encode_value({"tuple": ROW}) + END)) == {"tuple": PLAIN}
    assert json.loads(as_message({"tuple": ROW}).removesuffix(END)) == {"tuple": PLAIN}


@pytest.mark.parametrize(("beside", "text"), [(None, "null"), (np.eye(1), "[[1.0]]")])
def test_sinks_write_a_decimal_as_a_number(beside, text):
    expected = f'{{"a":{LONG},"b":{text}}}'.encode()
    assert RowEncoder(["a", "b"]).lines([(Decimal(LONG), beside)]) == expected + b"\n"
    assert serialize([{"a": Decimal(LONG), "b": beside}]) == [expected]


def test_a_sum_of_decimals_is_exact_and_goes_on_from_a_float():
    conf = {"aggregate.compute": {"total": "sum(amount)"}}
    with BoltTester(AggregateBolt, ["amount"], conf) as tester:
        tester.send([0.1], [Decimal(LONG)], [1])
        assert tester.emitted()[-1] == (Decimal("9007199254740994.110000000000000001"),)


def test_a_decimal_is_an_event_time():
    assert micros(Decimal("1700000000.000001"), UNITS["s"]) == 1700000000000001


@pytest.mark.parametrize(
    "update",
    [
        lambda self, state, tup: state.update(x=Fraction(1, 3)),
        lambda self, state, tup: self.emit([Fraction(1, 3)]),
    ],
)
def test_a_tester_raises_a_refusal_that_the_bolt_would_survive(update):
    bolt = type("Thirds", (StatefulBolt,), {"update": update, "outputs": ["x"]})
    with BoltTester(bolt, ["n"]) as tester, pytest.raises(TypeError, match=r"fractions\.Fraction"):
        tester.send([1])
