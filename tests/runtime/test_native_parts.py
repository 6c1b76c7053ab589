"""The pure parts of the native path. tests/system/multilang compares the whole with the wire."""

import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from orjson import Fragment

from squall.multilang.shell.non_finite import count_finite
from squall.runtime.python.native.bridge import Bridge
from squall.runtime.python.native.inputs import rows_of, texts_of
from squall.runtime.python.native.releases import digest
from squall.stream.batch import Batch
from squall.stream.python_values import encode_value
from squall.stream.values import stable_hash


def batches(*payloads):
    packed = b"".join(each + b"\n" for each in payloads)
    return Batch(1, 2, "s", list(payloads)), Batch(
        1, 2, "s", packed=packed, packed_count=len(payloads)
    )


@given(st.integers(1000, 10**15), st.integers(1, 3500))
def test_ids_are_their_numbers_as_text(start, count):
    assert texts_of(start, start + count) == [str(each) for each in range(start, start + count)]


def test_rows_are_read_as_the_standard_library_reads_them_or_not_at_all():
    lines = b'[[1],"],["]', b'[123456789012345678901234567890,\t"/w=="]', b'[{"a":1e-7},-0.0]'
    for batch in batches(*lines):
        assert repr(list(map(list, rows_of(batch, 2)))) == repr(list(map(json.loads, lines)))
        assert rows_of(batch, 1) is None
    for odd in b"[NaN]", b"[1e999]", b'["\\ud800"]', b"[1,2]":
        assert [rows_of(each, 1) for each in batches(b"[1]", odd)] == [None, None]


@pytest.mark.parametrize("odd", [b"[NaN]", b'["\\\\",{"a":-Infinity}]', b'["\\"",\tNaN]'])
def test_only_a_bare_nan_or_infinity_counts(odd):
    for batch in batches(b'["NaN"]', b'["\\" Infinity"]', odd, b"[1]"):
        assert (count_finite(batch, 2), count_finite(batch, 4)) == (2, 2)


def test_a_digest_ignores_comments_and_line_endings_and_nothing_else(tmp_path):
    def of(source):
        (tmp_path / "storm.py").write_bytes(source)
        return digest([tmp_path / "storm.py"])

    original = of(b"# Licence\nif a:\n    b()\n    c()\n")
    assert of(b"if a:\r\n\r\n    # why\r\n    b() \r\n    c()") == original
    assert of(b"if a:\n    b()\nc()\n") != original


def test_a_binary_key_from_messagepack_goes_where_its_text_would():
    assert stable_hash([Fragment(encode_value(b"\xff"))]) == stable_hash(["/w=="])


def test_a_careful_record_is_sent_at_once_but_not_where_a_signal_handler_could_raise():
    bridge, sent = Bridge(), []

    def serve():
        with bridge.gate:
            bridge.wait_for_start()
            bridge.refill(iter(["next"]))

    def send_output():
        sent.extend((each, threading.current_thread()) for each in bridge.take_records())

    bridge.send_output, bridge.is_careful = send_output, True
    bridge.on_start = bridge.before_waiting = lambda: None
    (runtime := threading.Thread(target=serve, daemon=True)).start()
    for number in range(50):
        bridge.records.append(number)
        bridge.notify()
        assert sent[number:] == [(number, runtime)]
    assert bridge.read() == "next"
