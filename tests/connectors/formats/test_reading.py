"""JSON Lines, text and Parquet, compressed or not."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from records_read import UNTIL_DONE, Reading
from squall.connectors import FileSpout
from squall.stream.errors import SquallError

LINES = b'{"n": 1}\n\n{"n": 2} {"n": 3}\n[4]\n{"n": NaN\n{"n": 123456789012345678901234567890}'


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a", data)
    return file.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zipped, zstd])
@pytest.mark.parametrize("conf", [UNTIL_DONE, {}], ids=["ranges", "logs"])
def test_json_lines(reading, tmp_path, pack, conf):
    (path := tmp_path / "a.jsonl").write_bytes(pack(LINES + b"\n"))
    records = reading.start(conf, path=str(path), format="auto").read()
    assert records == [{"n": 1}, {"n": 123456789012345678901234567890}]
    assert [each[1:] for each in reading.letters()] == [(n, str(path)) for n in (3, 4, 5)]
    assert reading.reasons()[1] == f"Cannot read line 4 of {path}: it is not a JSON object."


def test_a_followed_log_of_json_keeps_its_line_numbers_and_is_rotated(reading, tmp_path):
    (path := tmp_path / "app.jsonl").write_text('{"n": 1}\n')
    options = {"path": str(path), "format": "json", "fields": ["n"], "max_line_bytes": 20}
    assert reading.start(**options).read() == [1]
    reading.stop()
    with path.open("a") as file:
        file.write(f'{{"n": 2}}\n{"x" * 30}\nbad\n{{"n": 3}}\n')
    path.rename(f"{path}.1")
    path.write_text('{"n": 4}\n')
    assert sorted(reading.start(**options).read()) == [2, 3, 4]
    assert [each[1] for each in reading.letters()] == [3, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text(read, encoding, end):
    assert read(f"ä{end}{end}b\u2028c".encode(encoding), "a.txt") == ["ä", "", "b\u2028c"]


def test_a_long_line_is_set_aside_without_being_held_in_memory(read, reading):
    data = f"a\n{'x' * 3_000_000}\nb\n{'y' * 5000}\nc"
    assert read(data, "a.txt", max_line_bytes=4000) == ["a", "b", "c"]
    assert [each[:2] for each in reading.letters()] == [("x" * 1024, 2), ("y" * 1024, 4)]


@pytest.mark.parametrize(
    ("name", "data", "records", "said"),
    [
        ("a.json", b'[\n{"n": 1}\n]', [], "not JSON Lines"),
        ("a.txt.gz", gzip.compress(b"a\nb\nc")[:-8], ["a", "b"], "a.txt.gz from line 3 on"),
        ("a.txt.zst", zstd(b"a\n")[:5] + b"\xff" * 20, [], "Cannot read"),
        ("a.parquet", parquet(pa.table({"n": [1]}))[:-1], [], "does not end as a Parquet file"),
        ("a.csv", parquet(pa.table({"n": [1]})), [], "it is a Parquet file"),
    ],
)
def test_a_damaged_file_fails_the_job(read, reading, name, data, records, said):
    assert read(data, name) == records
    (reason,) = reading.reasons()
    assert said in reason


def test_parquet_values_and_a_row_that_python_cannot_hold(read, reading):
    table = pa.table(
        {
            "at": pa.array([1_000_001_999, None, 0], pa.timestamp("ns", "UTC")),
            "day": pa.array([None, 2**30, None], pa.date32()),
            "price": [Decimal("1.10"), None, None],
            "tags": [["a"], [], None],
        }
    )
    first, last = read(parquet(table), "part-0")
    at = datetime(1970, 1, 1, 0, 0, 1, 1, UTC)
    assert first == {"at": at, "day": None, "price": Decimal("1.10"), "tags": ["a"]}
    assert last["tags"] is None and "row 2 of" in reading.reasons()[0]


def test_a_subclass_can_take_arrow_tables(tmp_path):
    sums = []

    class Tables(FileSpout):
        takes_tables = True

        def emit_table(self, table):
            sums.append(sum(table["n"].to_pylist()))

    pq.write_table(pa.table({"n": range(10)}), tmp_path / "a.parquet", row_group_size=5)
    reading = Reading(tmp_path, Tables).start(path=str(tmp_path), format="auto")
    reading.read()
    reading.stop()
    assert sums == [10, 35]


def test_a_missing_library_is_named_with_its_extra(reading, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SquallError, match=r"needs pyarrow.*extra `parquet`"):
        reading.start(path="/data/*.parquet", format="auto")


def test_heavy_libraries_are_imported_only_when_they_are_used():
    heavy = {"pyarrow", "fsspec", "sqlalchemy", "confluent_kafka", "fastavro"}
    code = f"import sys; from squall.connectors import *; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
