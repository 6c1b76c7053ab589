"""Serialized Java objects and class files that are damaged, or made to do harm."""

import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.nimbus.subclasses import Subclasses
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Component
from squall.thrift.class_file import read_class
from squall.thrift.java import serialized_code
from squall.thrift.serialized import MOST_BYTES
from topologies import zipped

START, OBJECT, ARRAY, STRING, NULL = b"\xac\xed\0\5", b"s", b"u", b"t", b"p"
FIRST_HANDLE = b"q\0\x7e\0\0"


def utf(text):
    return struct.pack(">H", len(text)) + text.encode()


def described(name, fields=(), parent=NULL):
    members = b"".join(b"L" + utf(each) + STRING + utf("Ljava/lang/Object;") for each in fields)
    return (
        b"r" + utf(name) + bytes(8) + struct.pack(">BH", 2, len(fields)) + members + b"x" + parent
    )


def strings(count, *items):
    head = ARRAY + described("[Ljava.lang.String;") + struct.pack(">i", count)
    return head + b"".join(STRING + utf(each) for each in items)


def shell_bolt(command):
    return START + OBJECT + described("backtype.storm.task.ShellBolt", ["_command"]) + command


GOOD = shell_bolt(strings(2, "ruby", "split.rb"))


def test_the_oldest_package_and_field_names_are_read():
    assert serialized_code("bolt", GOOD).argv == ("ruby", "split.rb")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "Java object that cannot be read"),
        (GOOD[:-12], "backtype.storm.task.ShellBolt that cannot be read"),
        (shell_bolt(strings(2**31 - 1)), "cannot be read: it ends early"),
        (shell_bolt(strings(50_000, *["word"] * 50_000)), f"the limit is {MOST_BYTES:,}"),
        (GOOD + bytes(MOST_BYTES), f"the limit is {MOST_BYTES:,}"),
        (shell_bolt(NULL), "lacks one of its parts"),
        (shell_bolt(strings(1) + NULL), "lacks one of its strings"),
        (START + OBJECT + described("Mine", parent=FIRST_HANDLE), "more than 16 ancestors"),
        (START + strings(1) + (ARRAY + FIRST_HANDLE + b"\0\0\0\1") * 9999, "cannot be read"),
        (
            START
            + OBJECT
            + described("org.apache.storm.drpc.KeyedFairBolt", ["delegate"])
            + b"q\0\x7e\0\2",
            "is the Java class org.apache.storm.drpc.KeyedFairBolt",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_object_is_refused(data, message):
    with pytest.raises(InvalidTopologyError) as caught:
        serialized_code("bolt", data)
    assert message in str(caught.value)


@given(st.integers(0, len(GOOD)), st.binary(max_size=4), st.integers(0, 4))
def test_damage_is_either_harmless_or_refused(place, added, lost):
    with suppress(InvalidTopologyError):
        code = serialized_code("bolt", GOOD[:place] + added + GOOD[place + lost :])
        assert all(isinstance(each, str) for each in code.argv)


@given(st.binary(max_size=60))
def test_a_damaged_class_file_is_a_value_error(rest):
    with suppress(ValueError):
        assert isinstance(read_class(b"\xca\xfe\xba\xbe" + bytes(5) + rest).methods, set)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({}, "it is not in the uploaded jar"),
        ({"my/Split.class": "?"}, "its class file cannot be read"),
    ],
)
def test_a_subclass_that_cannot_be_looked_into_is_refused(tmp_path, files, reason):
    (tmp_path / "code.jar").write_bytes(zipped(files))
    component = Component("split", "bolt", ("ruby", "split.rb"))
    with (
        Subclasses(tmp_path / "code.jar", {}) as subclasses,
        pytest.raises(InvalidTopologyError, match=f"may have logic of its own, because {reason}"),
    ):
        subclasses.check(component, "my.Split")


def test_the_jar_is_opened_once_for_all_components(tmp_path):
    empty_class = b"\xca\xfe\xba\xbe" + bytes(18)
    (tmp_path / "code.jar").write_bytes(zipped({"A.class": empty_class}))
    component = Component("split", "bolt", ("ruby", "split.rb"))
    with Subclasses(tmp_path / "code.jar", {}) as subclasses:
        subclasses.check(component, "A")
        (tmp_path / "code.jar").unlink()
        with pytest.raises(InvalidTopologyError, match="it is not in the uploaded jar"):
            subclasses.check(component, "B")
