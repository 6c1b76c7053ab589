import pytest

from squall.stream.groupings import java_hash


@pytest.mark.parametrize(
    ("value", "hash_code"),
    [
        ("hello", 99162322),
        ("polygenelubricants", -(2**31)),
        ("🌀", 0xD83C * 31 + 0xDF00),
        (-5, -5),
        (2**40, 256),
        (1.0, 1072693248),
        (True, 1231),
        (None, 0),
        ([1, 2], 994),
        ({"a": 1}, 96),
    ],
)
def test_a_key_has_the_hash_that_java_gives_an_array_of_it(value, hash_code):
    assert java_hash([value]) == 31 + hash_code
