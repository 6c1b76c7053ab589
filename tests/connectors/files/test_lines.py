"""How FileSpout reads lines, and replays them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.connectors.files.lines import Cutter


@given(
    st.lists(st.text("a\rഊĀ\N{SNOWMAN}", max_size=8)),
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    st.integers(1, 30),
)
def test_lines_are_the_same_however_the_bytes_are_cut(texts, encoding, step):
    data = "".join(f"{each}\n" for each in texts).encode(encoding)
    cutter = Cutter(0, encoding, 12)
    parts = [cutter.feed(data[at : at + step]) for at in range(0, len(data), step)]
    lines = [each.removesuffix("\r") for each in texts]
    short = [each for each in lines if len(each.encode(encoding)) <= 12]
    assert [text for each in parts for text in each.texts] == short
    spans = [span for each in parts for span in zip(each.starts, each.ends, strict=True)]
    assert [data[start:end].decode(encoding) for start, end in spans] == short
    assert sum(len(each.too_long) for each in parts) == len(lines) - len(short)
    assert cutter.offset == len(data)


@pytest.mark.parametrize(
    ("data", "options", "lines"),
    [
        (b"\xef\xbb\xbfa\r\n\r\nb\n", {}, ["a", "", "b"]),
        (b"a\xff\nb\x0c\xe2\x80\xa8c\rd\n", {}, ["a\ufffd", "b\x0c\u2028c\rd"]),
        ("é\r\nb\r\n".encode("utf-16"), {}, ["é", "b"]),
        ("\ufeffé\nb\n".encode("utf-16-be"), {}, ["é", "b"]),
        (b"\xe9\n", {"encoding": "latin-1"}, ["é"]),
    ],
)
def test_files_as_people_save_them(run, data, options, lines):
    run.log.write_bytes(data)
    assert run.start(**options).read() == lines
    assert run.start(**options).read(60) == []


def test_a_last_line_waits_for_its_newline_but_not_for_ever(run):
    with run.log.open("w", buffering=1, newline="") as file:

        def write(text):
            print(text, end="", file=file, flush=True)

        write("fir")
        assert run.start().read() == []
        write("st\nsec")
        assert run.read() == ["first"]
        write("ond")
        assert run.read() == [] and run.read(30) == ["second"]
        assert run.start().read() == run.read(60) == []
        write("\r\nthi")
        assert run.read() == [] and run.read(30) == ["thi"]
        write("rd\n")
        assert run.read() == ["third"]
    run.has_each_once(["first", "second", "thi", "third"])


def test_a_file_of_one_unfinished_line(run):
    run.log.write_text("only")
    assert run.start().read(31) == ["only"]
    run.add("", "next")
    assert run.read() == ["next"]


def test_a_huge_line_is_reported_and_the_rest_goes_on(run):
    run.add("a", "x" * 1_000_000, "y" * 8_000_000, "b")
    run.start()
    assert [len(each) for each in run.read() + run.read() + run.read()] == [1, 1_000_000, 1]
    (error,) = run.errors()
    assert "byte 1,000,003" in error and "max_line_bytes" in error


def test_it_resumes_from_the_acked_prefix_with_the_same_ids(run):
    run.add(*"abcd")
    run.held = {"c"}
    assert run.start().read() == list("abcd")
    run.held = set()
    assert run.start().read() == list("cd")
    assert run.start().read() == []
    run.has_each_once("abcd")


def test_a_failing_line_is_replayed_and_outlasts_its_file_but_holds_no_other_back(run):
    run.add(*"abc")
    run.refused = {"b"}
    run.start().read()
    assert set(run.read()) == {"b"}
    assert set(run.start().read()) == {"b"}
    run.stop()
    run.log.unlink()
    run.refused = set()
    assert run.start(par=3).read() == ["b"]
    assert run.start().read() == []
    run.has_each_once("abc")


def test_limits_on_replays_and_on_what_is_pending(run):
    run.add(*"ab")
    run.refused, run.held = {"a"}, {"b"}
    assert run.start(max_replays=1, max_pending=1).read() == list("aba")
    assert "after 1 replays: a" in run.errors()[0]
    run.add("c")
    assert run.read() == []
    run.held = set()
    assert run.read(31) == list("bc")
