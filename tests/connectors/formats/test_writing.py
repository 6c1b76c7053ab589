"""FileBolt in each format. Other libraries read what it writes."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from sinks import crash, crashes, job, run
from squall.connectors import FileBolt

RECORDS = [{"n": n, "note": f'"ä",\r\n\0{n}'} for n in range(100)]
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
KINDS = [
    ("json", "gzip", ".jsonl.gz"),
    ("csv", None, ".csv"),
    ("csv", "zstd", ".csv.zst"),
    ("parquet", None, ".parquet"),
]


def records_in(name, data):
    if codec := CODECS.get(Path(name).suffix):
        data = pa.CompressedInputStream(pa.BufferReader(data), codec).read()
    if ".parquet" in name:
        return pq.read_table(io.BytesIO(data)).to_pylist()
    if ".csv" in name:
        options = pa.csv.ParseOptions(newlines_in_values=True)
        return pa.csv.read_csv(io.BytesIO(data), parse_options=options).to_pylist()
    return list(map(json.loads, data.splitlines()))


def files(url):
    system, folder = fsspec.url_to_fs(url)
    return {Path(each).name: system.cat_file(each) for each in system.find(folder)}


def written(url):
    found = [each for name, data in files(url).items() for each in records_in(name, data)]
    return sorted(found, key=lambda each: each["n"])


def write(url, records, **options):
    """Returns the records that have become dead letters."""
    with job(FileBolt, records, folder=url, record_field="n", **options) as cluster:
        run(cluster, len(records) // 10 + 1)
        cluster.end_input()
        return [each[0] for each in cluster.dead_letters("save")]


@pytest.mark.parametrize(("kind", "compression", "ending"), KINDS)
@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_each_record_is_written_once_through_crashes(
    tmp_path, monkeypatch, scheme, kind, compression, ending
):
    url = f"{scheme}{tmp_path}/out"
    calls = [crashes(monkeypatch, FileBolt, each, True) for each in ("collect", "_finish")]
    options = {"format": kind, "compression": compression, "record_field": "n", "roll_secs": 2}
    with job(FileBolt, RECORDS, folder=url, par=2, interval=1.5, **options) as cluster:
        run(cluster)
    assert min(map(len, calls)) > 5 and all(each.endswith(ending) for each in files(url))
    assert written(url) == RECORDS


@pytest.mark.parametrize("is_after", [False, True])
@pytest.mark.parametrize("step", ["rename", "unlink"])
def test_a_crash_while_a_file_is_converted(tmp_path, monkeypatch, step, is_after):
    options = {"format": "parquet", "record_field": "n", "roll_secs": 2}
    with job(FileBolt, RECORDS, folder=f"{tmp_path}/out", **options) as cluster:
        calls = crashes(monkeypatch, Path, step, is_after, calls=(1, 6, 12))
        run(cluster)
        monkeypatch.undo()
    assert len(calls) > 6 and written(f"{tmp_path}/out") == RECORDS


@pytest.mark.parametrize(("kind", "compression", "ending"), KINDS)
def test_acked_records_of_a_dead_task_are_finished_by_the_next(tmp_path, kind, compression, ending):
    url, options = f"{tmp_path}/out", {"record_field": "n", "eager": True}
    cluster = job(FileBolt, RECORDS, folder=url, format=kind, compression=compression, **options)
    run(cluster, 10)
    cluster.instances("save")[0]._files.abandon()
    crash(cluster)
    assert [each.endswith(f"{ending}.open") for each in files(url)] == [True]
    job(FileBolt, [], folder=url, **options).close()
    assert written(url) == RECORDS


def test_csv_cells_and_new_columns(tmp_path):
    first = {"a": Decimal("1.10"), "b": True, "c": [1, "x"], "d": date(2025, 3, 1), "e": None}
    records = [first, "no dict", {"a": "\udc80"}, *[{"a": 1}] * 7, {"f": b"\0"}]
    assert write(f"{tmp_path}/out", records, format="csv") == records[1:3]
    assert sorted(files(f"{tmp_path}/out").values()) == [
        b'a,b,c,d,e\r\n1.10,true,"[1,""x""]",2025-03-01,\r\n' + b"1,,,,\r\n" * 7,
        b"a,b,c,d,e,f\r\n,,,,,AA==\r\n",
    ]


def test_parquet_keeps_types_and_sets_aside_what_does_not_fit(tmp_path):
    at = datetime(2025, 3, 1, tzinfo=UTC)
    good = [{"n": n, "at": at, "price": Decimal(10**n) / 4, "x": None} for n in range(7)]
    bad = [{"n": "one"}, {"n": 1, "at": date(2025, 3, 1)}, {"n": 2**70}, {"n": 1, "price": 0.5}]
    later = [{"n": 7.5, "at": None, "price": None, "x": "text"}]
    records = [*good[:3], *bad[:3], *good[3:], bad[3], *later]
    assert write(f"{tmp_path}/out", records, format="parquet", compression="zstd") == bad
    assert written(f"{tmp_path}/out") == good + later
    for data in files(f"{tmp_path}/out").values():
        assert pq.read_metadata(io.BytesIO(data)).row_group(0).column(0).compression == "ZSTD"


def test_an_odd_first_record_does_not_decide_the_types_for_the_rest(tmp_path):
    assert len(write(f"{tmp_path}/out", [{"n": "one"}, *RECORDS], format="parquet")) <= 1
    tables = [pq.read_table(io.BytesIO(each)) for each in files(f"{tmp_path}/out").values()]
    assert max(map(len, tables)) >= 99


def test_the_fields_of_tuples_are_the_columns(tmp_path):
    for kind in "csv", "text":
        with job(FileBolt, ["a", "b"], folder=f"{tmp_path}/out", format=kind) as cluster:
            run(cluster, 1)
            cluster.end_input()
    assert sorted(files(f"{tmp_path}/out").values()) == [b"a\nb\n", b"n\r\na\r\nb\r\n"]
