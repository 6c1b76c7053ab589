"""Serialized Java objects and class files that are damaged, or made to do harm."""

import struct
import subprocess
import sys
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


def test_the_function_of_a_wrapped_or_subclassed_drpc_spout_is_read():
    own = described("org.apache.storm.drpc.DRPCSpout", ["function"])
    wrapper = described("org.apache.storm.trident.spout.RichSpoutBatchTriggerer", ["delegate"])
    for head in wrapper + OBJECT + own, described("Mine", parent=own):
        code = serialized_code("spout", START + OBJECT + head + STRING + utf("words"))
        assert (code.needs_jvm, code.function) == (True, "words")


@pytest.mark.parametrize(
    ("data", "class_name"),
    [
        (GOOD[:-12], "backtype.storm.task.ShellBolt"),
        (shell_bolt(strings(2**31 - 1)), "backtype.storm.task.ShellBolt"),
        (shell_bolt(strings(50_000, *["word"] * 50_000)), "backtype.storm.task.ShellBolt"),
        (GOOD + bytes(MOST_BYTES), "backtype.storm.task.ShellBolt"),
        (shell_bolt(NULL), "backtype.storm.task.ShellBolt"),
        (shell_bolt(strings(1) + NULL), "backtype.storm.task.ShellBolt"),
        (START + OBJECT + described("Mine", parent=FIRST_HANDLE), "Mine"),
        (START + strings(1) + (ARRAY + FIRST_HANDLE + b"\0\0\0\1") * 9999, "java.lang.Object"),
        (
            START
            + OBJECT
            + described("org.apache.storm.drpc.KeyedFairBolt", ["delegate"])
            + b"q\0\x7e\0\2",
            "org.apache.storm.drpc.KeyedFairBolt",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_object_that_cannot_be_read_is_left_to_the_jvm(data, class_name):
    code = serialized_code("bolt", data)
    assert (code.needs_jvm, code.class_name, code.argv) == (True, class_name, ())


def test_other_bytes_are_refused():
    with pytest.raises(InvalidTopologyError, match="is not a serialized Java object"):
        serialized_code("bolt", b"")


@given(st.integers(0, len(GOOD)), st.binary(max_size=4), st.integers(0, 4))
def test_damage_is_either_harmless_or_refused(place, added, lost):
    with suppress(InvalidTopologyError):
        code = serialized_code("bolt", GOOD[:place] + added + GOOD[place + lost :])
        assert all(isinstance(each, str) for each in code.argv)


@given(st.binary(max_size=60))
def test_a_damaged_class_file_is_a_value_error(rest):
    with suppress(ValueError):
        assert isinstance(read_class(b"\xca\xfe\xba\xbe" + bytes(5) + rest).methods, set)


@pytest.mark.parametrize("files", [{}, {"my/Split.class": "?"}])
def test_a_subclass_that_cannot_be_looked_into_may_have_logic(tmp_path, files):
    (tmp_path / "code.jar").write_bytes(zipped(files))
    component = Component("split", "bolt", ("ruby", "split.rb"))
    with Subclasses(tmp_path / "code.jar", {}) as subclasses:
        assert subclasses.has_logic(component, "my.Split")


def test_the_jar_is_opened_once_for_all_components(tmp_path):
    empty_class = b"\xca\xfe\xba\xbe" + bytes(18)
    (tmp_path / "code.jar").write_bytes(zipped({"A.class": empty_class, "B.class": empty_class}))
    component = Component("split", "bolt", ("ruby", "split.rb"))
    with Subclasses(tmp_path / "code.jar", {}) as subclasses:
        assert not subclasses.has_logic(component, "A")
        (tmp_path / "code.jar").unlink()
        assert not subclasses.has_logic(component, "B")


def test_reading_objects_does_not_load_numpy(tmp_path):
    (tmp_path / "numpy.py").write_text("print('numpy is loaded')")
    program = "import squall.thrift.serialized; print('ready'); import numpy"
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert said == "ready\nnumpy is loaded\n"
