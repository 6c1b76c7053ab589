"""Values that only the slower of the two decoders can read."""

from functools import reduce

import pytest

from squall.state.store.codec import pack, unpack


@pytest.mark.parametrize("text", ["plain", "\ud800"])
def test_deeply_nested_tuples_come_back(text):
    value = reduce(lambda inner, _: (text, inner), range(250), ())
    assert unpack(pack(value)) == value
