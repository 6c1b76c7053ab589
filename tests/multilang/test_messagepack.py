"""Multilang in MessagePack."""

import math
from datetime import UTC, datetime

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.cluster.settings.keys import JSON_SERIALIZER
from squall.multilang.shell.framing import END, Stray
from squall.multilang.shell.messagepack import Decoder, pack
from squall.multilang.shell.serializers import runs_streamparse, speaks_msgpack
from squall.stream.errors import BadMessageError
from squall.stream.values import encode

PYLEUS = "com.yelp.pyleus.serializer.MessagePackSerializer"
SYNC = msgpack.packb({"command": "sync"})
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.binary()
    | st.just(SYNC),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def through(value):
    """As JSON, the way it travels between tasks."""
    emit = msgpack.packb({"command": "emit", "tuple": value}, datetime=True)
    return encode(Decoder(1000).feed(emit)[0]["tuple"])


@given(st.lists(st.tuples(st.sampled_from(["", "printed\n", "é ちば\n"]), values)), st.data())
def test_messages_survive_any_split_and_any_printing(pieces, data):
    messages = [msgpack.packb({"command": "emit", "tuple": [value]}) for _, value in pieces]
    stream = b"".join(
        text.encode() + message for (text, _), message in zip(pieces, messages, strict=True)
    )
    decoder, events = Decoder(1 << 20), []
    while stream:
        size = data.draw(st.integers(1, 40))
        events += decoder.feed(stream[:size])
        stream = stream[size:]
    assert [each.text.decode() for each in events if isinstance(each, Stray)] == [
        text.strip() for text, _ in pieces if text
    ]
    again = [pack(encode(each) + END) for each in events if isinstance(each, dict)]
    assert repr(list(map(msgpack.unpackb, again))) == repr(list(map(msgpack.unpackb, messages)))
    assert decoder.finish() == []


def test_what_json_lacks_has_a_form_that_any_bolt_can_read():
    assert through([b"\xff", -math.inf, {1: None}]) == b'[\t"/w==",-Infinity,{"1":null}]'
    assert through([datetime(2020, 1, 2, tzinfo=UTC)]) == b'[\t\t"2020-01-02T00:00:00+00:00"]'
    assert through([msgpack.ExtType(5, b"a")]) == b'[[5,\t"YQ=="]]'


def test_what_messagepack_lacks_becomes_text():
    frame = b'[%d,"a\\ud800",\t\t"2020-01-02T00:00:00"]' % 2**64 + END
    assert msgpack.unpackb(pack(frame)) == [str(2**64), "a?", "2020-01-02T00:00:00"]
    with pytest.raises(BadMessageError, match="could not be sent"):
        pack(b"[" * 5000 + b"]" * 5000 + END)


@pytest.mark.parametrize("header", [b"\xde\0\1", b"\xdf\0\0\0\1"])
def test_a_map_may_have_a_long_header(header):
    decoder = Decoder(1000)
    stream = b"printed\n" + header + SYNC[1:]
    events = [event for byte in stream for event in decoder.feed(bytes([byte]))]
    assert events == [Stray(b"printed"), {"command": "sync"}]


@pytest.mark.parametrize("emit", [{"mine": 1, "command": "emit"}, {b"command": b"emit"}])
def test_an_emit_that_is_not_recognised_does_not_pass_for_printed_text(emit):
    with pytest.raises(BadMessageError, match="its first key"):
        Decoder(1000).feed(msgpack.packb(emit) + msgpack.packb({"command": "ack", "id": "1"}))


def test_a_line_that_never_ends_is_not_kept():
    decoder = Decoder(1 << 17)
    events = [event for _ in range(100) for event in decoder.feed(b"x" * 10_000)]
    assert sum(len(each.text) for each in events + decoder.finish()) == 1_000_000


@pytest.mark.parametrize(
    "value",
    [b"\xc1", b"\x91" * 2000, b"\x81\x90\x00", b"\xdd\xff\xff\xff\xff", b"\xda\xff\xff" * 999],
)
def test_nothing_counts_after_a_broken_message(value):
    decoder = Decoder(2500)
    with pytest.raises(BadMessageError, match="unreadable"):
        decoder.feed(b"\x81\xa5tuple" + value)
    assert decoder.feed(SYNC) == decoder.finish() == []


@pytest.mark.parametrize(
    ("argv", "serializer", "expected"),
    [
        (["streamparse_run", "-s msgpack a.B"], JSON_SERIALIZER, True),
        (["python", "-m", "streamparse.run", "a.B", "--serializer=msgpack"], JSON_SERIALIZER, True),
        (["streamparse_run", "-s json a.B"], PYLEUS, False),
        (["python", "bolt.py"], PYLEUS, True),
        (["python", "uses-s msgpack.py"], JSON_SERIALIZER, False),
        (["squall-component", "a.B"], PYLEUS, False),
        (["/usr/bin/python", "-P", "-m", "squall.runtime.python", "a:B"], PYLEUS, False),
    ],
)
def test_the_command_or_else_the_setting_names_the_serializer(argv, serializer, expected):
    assert speaks_msgpack(argv, serializer) == expected


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["/venvs/job/bin/streamparse_run", "-s json a.B"], True),
        (["python", "-m streamparse.run a.B"], True),
        (["node", "not_streamparse_run.js"], False),
    ],
)
def test_streamparse_is_known_by_its_command(argv, expected):
    assert runs_streamparse(argv) == expected
