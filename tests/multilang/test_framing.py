"""The protocol parser gives the same events however the bytes are split."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squall.multilang.shell.framing import Decoder, Garbled, Stray
from squall.stream.values import encode

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(2**130), 2**130)
    | st.floats()
    | st.text(st.characters() | st.sampled_from('\ud800\n{}"'))
    | st.just("\nend\n"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
messages = st.builds(lambda value: {"command": "emit", "tuple": [value]}, values)
PRINTED = ["hello", "42", "[1, 2", '{"json": "log"}', "{'a': {'b': 1}}", "the end", "{", "}"]


def decode(data, cuts=(), limit=1 << 20):
    """Events in a form that can be compared, with stray text line by line."""
    decoder = Decoder(limit)
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    events = [event for a, b in pairwise(edges) for event in decoder.feed(data[a:b])]
    result = []
    for event in [*events, *decoder.finish()]:
        if isinstance(event, Stray):
            result += [("stray", line.decode()) for line in event.text.split(b"\n")]
        elif isinstance(event, Garbled):
            result.append(("garbled", event.reason))
        else:
            result.append(("message", json.dumps(json.loads(encode(event)))))
    return result


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from(PRINTED), max_size=2), st.booleans(), messages),
        max_size=5,
    ),
    st.sampled_from([None, 2]),
    st.sampled_from(["\n", "\r\n"]),
    st.lists(st.integers(0, 5000), max_size=30),
)
@settings(max_examples=300)
def test_messages_and_printed_text_are_told_apart(parts, indent, newline, cuts):
    text, expected = "", []
    for printed, glued, message in parts:
        text += "\n".join(printed) + ("" if glued and not indent else "\n")
        text += json.dumps(message, indent=indent) + "\nend\n"
        expected += [*(("stray", line) for line in printed), ("message", json.dumps(message))]
    data = text.replace("\n", newline).encode()
    assert decode(data) == decode(data, cuts) == decode(data, range(len(data))) == expected


PIECES = [b"\nend\n", b"\n", b"end", b"{", b"}", b"x", b'{"command":"sync"}', b'"pid"', b"[]", b" "]


@given(st.lists(st.sampled_from(PIECES), max_size=14), st.lists(st.integers(0, 200), max_size=8))
@settings(max_examples=1500)
def test_nonsense_gives_the_same_messages_for_any_split(pieces, cuts):
    def commands(events):
        return [event for event in events if event == ("message", '{"command": "sync"}')]

    data = b"".join(pieces)
    assert (
        commands(decode(data)) == commands(decode(data, cuts)) == commands(decode(data, range(300)))
    )


@given(st.binary(max_size=200))
def test_the_parser_recovers_from_any_bytes(noise):
    events = Decoder(100).feed(noise + b'\nend\n{"command":"sync"}\nend\n')
    assert events[-1] == {"command": "sync"}


@pytest.mark.parametrize("cuts", [(), range(100)])
@pytest.mark.parametrize(
    ("data", "kinds"),
    [
        (b"not json\nend\n", ["stray", "garbled"]),
        (b"end\nend\n", ["stray", "stray"]),
        (b'{"command":"emit","tuple":[{"command":"ack"}, oops]}\nend\n', ["garbled"]),
        (b'{"command":"sync"}\nfrom another thread\nend\n', ["message", "stray"]),
        (b'\xef\xbb\xbf{"pid":1}\nend\n', ["stray", "message"]),
    ],
)
def test_odd_frames(data, kinds, cuts):
    assert [kind for kind, _ in decode(data, cuts)] == kinds


def test_an_endless_frame_is_not_kept():
    data = b'{"command":"emit","tuple":["' + b"x" * 5000 + b'"]}\nend\n{"pid":1}\nend\n'
    assert decode(data, range(0, 5000, 7), limit=100) == [
        ("garbled", "is longer than 100 bytes"),
        ("message", '{"pid": 1}'),
    ]


def test_numbers_keep_their_digits():
    text = b'{"command":"emit","tuple":[1e999,%b,-9223372036854775809]}' % (b"7" * 10_000)
    [message] = Decoder(1 << 20).feed(text + b"\nend\n")
    assert encode(message) == text
