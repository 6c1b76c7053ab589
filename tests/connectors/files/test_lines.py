"""How FileSpout reads lines."""

import gzip
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.connectors.files.lines import Splitter

SAMPLE = Path(__file__).parents[3] / "examples/access-log/sample.log"


@given(
    st.text("a\r\nഊĀ\N{SNOWMAN}", max_size=40),
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-be"]),
    st.integers(1, 30),
)
def test_lines_are_the_same_however_the_bytes_are_cut(text, encoding, step):
    text += "\n"
    splits_at_cr = re.search("\r\n|\r|\n", text)[0] == "\r"
    lines = re.split("\r\n|\r|\n" if splits_at_cr else "\r?\n", text)[:-1]
    data = text.encode(encoding)
    splitter = Splitter(0, encoding, 12)
    parts = [splitter.feed(data[at : at + step]) for at in range(0, len(data), step)]
    beginnings = [each.encode(encoding)[:12].decode(encoding, "ignore") for each in lines]
    assert [text for each in parts for text in each.texts] == beginnings
    spans = [span for each in parts for span in zip(each.starts, each.ends, strict=True)]
    assert [data[start:end].decode(encoding) for start, end in spans] == lines
    assert splitter.offset == len(data)


@pytest.mark.parametrize(
    ("data", "options", "lines"),
    [
        (b"\xef\xbb\xbfa\r\n\r\nb\n", {}, ["a", "", "b"]),
        (b"a\xff\nb\x0c\xe2\x80\xa8c\rd\n", {}, [r"a\xff", "b\x0c\u2028c\rd"]),
        ("é\r\nb\r\n".encode("utf-16"), {}, ["é", "b"]),
        ("\ufeffé\nb\n".encode("utf-16-be"), {}, ["é", "b"]),
        (b"\xe9\n", {"encoding": "latin-1"}, ["é"]),
    ],
)
def test_files_as_people_save_them(run, data, options, lines):
    run.log.write_bytes(data)
    assert run.start(**options).read() == lines
    assert run.start(**options).read(60) == []


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bom", "encoding", "option"),
    [
        *(("\ufeff", f"utf-{each}", "utf-8") for each in ["8", "16-le", "16-be", "32-le", "32-be"]),
        *(("", each, each) for each in ["utf-8", "cp1252", "utf-16-le", "utf-16-be"]),
        ("", "utf-16-le", "utf-16"),
        ("\ufeff", "utf-8", "utf-8-sig"),
    ],
)
def test_the_sample_log_gives_the_same_lines_however_it_was_saved(run, bom, encoding, option, end):
    lines = [*SAMPLE.read_text().splitlines(), "Müller"]
    data = (bom + "".join(each + end for each in lines)).encode(encoding)
    run.log.write_bytes(data[:5001])
    run.start(encoding=option).read()
    run.log.write_bytes(data)
    run.start(encoding=option).read()
    assert [each.line for each in run.got] == lines and run.errors() == []


def test_a_restart_between_a_cr_and_its_lf(run):
    run.log.write_bytes(b"a\r")
    assert run.start().read() == ["a"]
    run.append(b"\nb\rc\r\n")
    assert run.start().read() == ["b\rc"]


def test_invalid_bytes_are_kept_and_their_cause_is_named_once(run):
    run.log.write_bytes("Meier\nMüller\n".encode("cp1252"))
    assert run.start().read() == ["Meier", r"M\xfcller"]
    run.append(b"\xe9\n")
    assert run.read() == [r"\xe9"]
    (error,) = run.errors()
    assert "app.log is not valid utf-8 at byte 7" in error and "cp1252" in error


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (b"PAR1\x15\x04\x15\n\x15\nPAR1", {}, "Parquet"),
        (gzip.compress(b"Obj\x01\n"), {}, "Avro"),
        (random.Random(1).randbytes(5000), {}, "binary"),
        ("a\nb\n".encode("utf-16-le"), {}, 'encoding="utf-16-le"'),
        (b"a\nb\n", {"encoding": "utf-16-le"}, "not those of utf-16-le"),
        (b"PK\x03\x04 and no more", {}, "zip archive is not complete"),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_text_is_refused_with_the_cause(run, data, options, cause):
    run.log.write_bytes(data)
    assert run.start(par=2, **options).read(60) + run.read(60) == []
    (error,) = run.errors()
    assert cause in error and "app.log" in error


@pytest.mark.parametrize("before", [[], ["pay 1 7"]])
@pytest.mark.parametrize("par", [1, 3])
def test_an_unfinished_line_waits_and_says_so(run, before, par):
    run.add(*before)
    run.append(b"pay 2 12")
    assert run.start(par=par).read() + run.read(3600) == before
    assert len(run.warnings("app.log is waiting for its line end")) == 1
    assert run.start(par=par).read(3600) == []
    run.append(b"500\n")
    assert run.read() + run.read(60) == ["pay 2 12500"] and run.errors() == []


@pytest.mark.parametrize("before", [[], ["a"]])
@pytest.mark.parametrize("how", ["rename", "copy", "delete", "truncate"])
def test_rotation_releases_an_unfinished_line(run, how, before):
    run.add(*before)
    run.append(b"last")
    assert run.start().read() == before
    if how == "delete":
        run.log.unlink()
    elif how == "truncate":
        run.log.write_text("")
    else:
        run.rotate(how)
    assert run.read() + run.read(10) + run.read(10) == ["last"]
    assert run.start().read(60) == [] and run.errors() == []


def test_a_writer_finishes_its_line_just_after_the_rotation(run):
    run.append(b"a\npay 2 12")
    run.start().read(60)
    run.rotate("rename")
    assert run.read() == []
    run.add("500", name="app.log.1")
    assert run.read(60) == ["pay 2 12500"]


def test_a_stack_trace_is_joined_to_its_first_line(run):
    trace = ["12:01 ERROR failed", "java.io.IOException: no", "\tat A.b(A.java:1)", "", "Caused by"]
    run.add("a stray line", "12:00 INFO up", *trace[:2])
    assert run.start(record_start=r"\d\d:").read() == ["a stray line", "12:00 INFO up"]
    run.add(*trace[2:], "12:02 INFO last")
    assert run.start(record_start=r"\d\d:").read() == ["\n".join(trace)]
    assert run.read(5) == ["12:02 INFO last"]
    run.add("12:03 INFO more")
    assert run.start(record_start=r"\d\d:").read(5) == ["12:03 INFO more"]
    assert len(run.got) == len({each.id for each in run.got})


def test_a_record_that_is_too_long_is_divided(run):
    run.add("A", "1", "2", "3", "4", "B")
    assert run.start(record_start="[AB]", max_line_bytes=5).read(5) == ["A\n1\n2", "3\n4", "B"]


def test_last_line_secs_limits_the_wait(run):
    with run.log.open("w", buffering=1, newline="") as file:

        def write(text):
            print(text, end="", file=file, flush=True)

        write("fir")
        assert run.start(last_line_secs=30).read() == []
        write("st\nsec")
        assert run.read() == ["first"]
        write("ond")
        assert run.read() == [] and run.read(30) == ["second"]
        assert run.start(last_line_secs=30).read() == run.read(60) == []
        write("\r\nthi")
        assert run.read() == [] and run.read(30) == ["thi"]
        write("rd\n")
        assert run.read() == ["third"]
    run.has_each_once(["first", "second", "thi", "third"])


def test_a_file_of_one_unfinished_line(run):
    run.log.write_text("only")
    assert run.start(last_line_secs=30).read(31) == ["only"]
    run.add("", "next")
    assert run.read() == ["next"]


def test_a_huge_line_is_set_aside_once_and_the_rest_goes_on(run):
    run.add("a", "x" * 1_000_000)
    run.append(b"y" * 4_000_000)
    assert [len(each) for each in run.start().read()] == [1, 1_000_000]
    run.add("y" * 4_000_000, "b")
    assert run.start().read() + run.read() + run.read() == ["b"]
    ((beginning, _, path),) = run.cluster.dead_letters("lines")
    assert (beginning, path) == ("y" * 1024, str(run.log))
    (error,) = run.errors()
    assert "byte 1,000,003" in error and "8,000,000 bytes" in error and "max_line_bytes" in error


def test_a_line_that_no_tuple_can_hold_is_set_aside_whole(run):
    run.conf["topology.max.tuple.bytes"] = 10_000
    lines = ["a", "x" * 10_000, "y" * 9000, "\x01" * 2000, "b"]
    run.add(*lines)
    assert run.start().read() == lines[::2]
    assert run.start().read() == []
    assert [each[0] for each in run.cluster.dead_letters("lines")] == lines[1::2]


def test_lines_that_a_bolt_holds_or_refuses_outlast_their_file(run):
    run.add(*"abcd")
    run.held, run.refused = {"b"}, {"c"}
    run.start().read()
    run.stop()
    run.log.unlink()
    run.held, run.refused, before = set(), set(), len(run.got)
    run.start(par=3).read()
    run.start().read()
    assert sorted(each.line for each in run.got[before:]) == ["b", "c"]
    run.has_each_once("abcd")
