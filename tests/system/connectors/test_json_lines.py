"""JsonLinesBolt on a disk, a mock of S3, two real S3-compatible servers and a real HDFS."""

import json
import os
import subprocess
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal

import fsspec
import numpy as np
import pytest

import jars
import servers
from squall.connectors import JsonLinesBolt
from squall.stream.errors import SquallError
from squall.testing import BoltTester
from tools import require
from waiting import until


def writing(folder, fields=("n",), conf=(), **options):
    own = {f"jsonl.{name.replace('_', '.')}": value for name, value in options.items()}
    return BoltTester(JsonLinesBolt, fields, {"jsonl.folder": str(folder), **own, **dict(conf)})


def finished(folder):
    return sorted(each.read_text() for each in folder.glob("*.jsonl"))


@pytest.fixture(scope="module")
def s3(tmp_path_factory, ports):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with servers.s3(tmp_path_factory.mktemp("s3"), ports.reserve()) as storage:
            yield storage


def test_local_lines_are_acked_after_fsync_and_roll_by_size_and_age(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_size) or fsync(fd))
    folder = tmp_path / "new" / "out"
    with writing(folder, roll_bytes=24, roll_secs=60) as bolt:
        bolt.send([1], [2])
        assert bolt.acked() == [] and 16 not in synced
        bolt.advance(0.1)
        assert bolt.acked() == [(1,), (2,)] and 16 in synced and finished(folder) == []
        bolt.send([3])
        bolt.send([4])
        assert finished(folder) == ['{"n":1}\n{"n":2}\n{"n":3}\n']
        bolt.advance(61)
        assert finished(folder)[1:] == ['{"n":4}\n']
        bolt.send([5])
    assert finished(folder)[2:] == ['{"n":5}\n'] and len(list(folder.iterdir())) == 3


def test_a_dead_tasks_file_is_mended_and_a_live_ones_left_alone(tmp_path):
    with writing(tmp_path) as live:
        live.send([0])
        live.advance(0.1)
        (tmp_path / "_a.jsonl.open").write_text('{"n":1}\n{"n"')
        (tmp_path / "_b.jsonl.open").write_text('{"n":2}\n{"\0\0\0:3}\n')
        (tmp_path / "_c.jsonl.open").write_text('{"n"')
        (tmp_path / "a.jsonl").write_text('{"n":9}\n')
        with writing(tmp_path):
            assert finished(tmp_path) == ['{"n":1}\n', '{"n":2}\n', '{"n":9}\n']
            assert len(list(tmp_path.glob("_*"))) == 1


def test_nothing_is_acked_into_a_file_that_has_been_deleted(tmp_path):
    with writing(tmp_path) as bolt:
        bolt.send([1])
        next(tmp_path.glob("_*")).unlink()
        bolt.advance(0.1)
        bolt.send([2])
        bolt.advance(0.1)
        assert (bolt.failed(), bolt.acked()) == ([(1,)], [(2,)])
    assert finished(tmp_path) == ['{"n":2}\n']


@pytest.mark.parametrize("name", ["from", 'a "b"\n'])
def test_every_value_is_strict_json(tmp_path, name):
    time = datetime(2024, 1, 2, tzinfo=UTC)
    values = [2**70, float("nan"), b"\xff", time, {"a": ["x\ny"]}]
    with writing(tmp_path, ["skipped", name], conf={"jsonl.fields": [name]}) as bolt:
        bolt.send([0, values], [0, "too", "many"])
        bolt.send([0, [*values, "\udcff"]])
        assert bolt.failed() == [(0, "too", "many")]
    lines = [
        json.loads(each, parse_constant=pytest.fail)
        for each in finished(tmp_path)[0].split("\n")[:-1]
    ]
    expected = [2**70, None, "/w==", "2024-01-02T00:00:00Z", {"a": ["x\ny"]}]
    assert lines == [{name: expected}, {name: [*expected, "\udcff"]}]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Decimal("9007199254740993.01"), "9007199254740993.01"),
        (Decimal("NaN"), "null"),
        (np.array([1, 2]), "[1,2]"),
        ({date(2027, 1, 2)}, '["2027-01-02"]'),
    ],
)
def test_decimals_arrays_and_sets(tmp_path, value, text):
    with writing(tmp_path) as bolt:
        bolt.send([value])
    assert finished(tmp_path) == [f'{{"n":{text}}}\n']


@pytest.mark.parametrize(
    ("folder", "options", "text"),
    [
        ("out", {}, "must be absolute"),
        ("memory://out", {"roll_secs": 16}, "15 at most"),
        ("memory://out", {"conf": {"jsonl.fields": ["m"]}}, "fields names"),
        ("nonsense://out", {}, "Protocol not known"),
    ],
)
def test_mistakes(folder, options, text):
    with pytest.raises((SquallError, ValueError), match=text):
        writing(folder, **options)


def acks_only_finished_files(url, storage):
    system, folder = fsspec.url_to_fs(url, **storage, use_listings_cache=False)
    with writing(url, storage=storage) as bolt:
        bolt.send([1], [2])
        bolt.advance(9)
        assert bolt.acked() == [] and system.find(folder) == []
        bolt.advance(1.1)
        assert bolt.acked() == [(1,), (2,)]
        bolt.send([3])
        bolt.restart()
        bolt.send([4])
        bolt.advance(10.1)
        assert bolt.failed() == [(3,)]
        paths = system.find(folder)
        assert all(each.endswith(".jsonl") for each in paths)
        if not url.startswith("s3:"):  # a rename must not replace a file
            bolt.instance._files._new_name = lambda: paths[0].rpartition("/")[2]
            bolt.send([5])
            bolt.advance(10.1)
            assert bolt.failed() == [(3,), (5,)]
    assert sorted(map(system.cat_file, paths)) == [b'{"n":1}\n{"n":2}\n', b'{"n":4}\n']


def test_s3(s3):
    fsspec.filesystem("s3", **s3).mkdir("bucket")
    acks_only_finished_files("s3://bucket/out/", s3)


def survives_a_repeated_upload(url, storage):
    """The client repeats an upload whose answer it has lost. A create-only one would then fail."""
    system, folder = fsspec.url_to_fs(url, **storage, use_listings_cache=False)
    conditions = []

    def repeat_once(attempts, request_dict, **_):
        conditions.append(request_dict["headers"].get("If-None-Match"))
        return 0 if attempts == 1 else None  # the seconds to wait before a retry

    with writing(url, storage={**storage, "skip_instance_cache": True}) as bolt:
        client = bolt.instance._files._system.connect()
        client.meta.events.register_first("needs-retry.s3.PutObject", repeat_once)
        bolt.send([1])
        bolt.advance(10.1)
        assert bolt.acked() == [(1,)] and conditions == [None, None]
    assert list(map(system.cat_file, system.find(folder))) == [b'{"n":1}\n']


def test_s3_takes_a_repeated_upload(s3):
    fsspec.filesystem("s3", **s3).mkdir("repeated")
    survives_a_repeated_upload("s3://repeated/out", s3)


KEY, SECRET = "GK" + "1" * 24, "2" * 64  # in the form that Garage wants


def from_conda_forge(package, program):
    require("micromamba")
    command = ["micromamba", "create", "--yes", "--prefix", "./env", "--override-channels"]
    command += ["--channel", "conda-forge", package]
    return jars.peers.installed(program, package, lambda _: command) / "env" / "bin" / program


@contextmanager
def minio(folder, port, ports):
    program = from_conda_forge("minio-server=2025.01.20.14.49.07", "minio")
    settings = [f"MINIO_ROOT_USER={KEY}", f"MINIO_ROOT_PASSWORD={SECRET}"]
    settings += ["MINIO_UPDATE=off", "MINIO_BROWSER=off"]  # no search for updates, and no console
    command = ["env", *settings, program, "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    with servers.serving([*command, folder / "data"], folder, port):
        yield


@contextmanager
def garage(folder, port, ports):
    rpc = f"127.0.0.1:{ports.reserve()}"
    (folder / "garage.toml").write_text(
        f'metadata_dir = "{folder}/meta"\ndata_dir = "{folder}/data"\nreplication_factor = 1\n'
        f'rpc_bind_addr = "{rpc}"\nrpc_public_addr = "{rpc}"\nrpc_secret = "{SECRET}"\n'
        f'[s3_api]\ns3_region = "us-east-1"\napi_bind_addr = "127.0.0.1:{port}"\n'
    )
    command = [from_conda_forge("garage=2.2.0", "garage"), "--config", folder / "garage.toml"]

    def run(*arguments):
        return subprocess.check_output([*command, *arguments], text=True)

    with servers.serving([*command, "server"], folder, port):
        run("layout", "assign", "-z", "here", "-c", "1G", run("node", "id", "-q").split("@")[0])
        run("layout", "apply", "--version", "1")
        run("key", "import", "--yes", KEY, SECRET)
        run("key", "allow", "--create-bucket", KEY)
        yield


@pytest.mark.heavy
@pytest.mark.timeout(400)
@pytest.mark.parametrize("server", [minio, garage])
def test_a_real_s3_compatible_server(server, tmp_path, ports, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    port = ports.reserve()
    storage = {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}
    storage["client_kwargs"] = {"region_name": "us-east-1"}
    with server(tmp_path, port, ports):
        system = fsspec.filesystem("s3", **storage)
        system.mkdir("bucket")
        acks_only_finished_files("s3://bucket/out", storage)
        survives_a_repeated_upload("s3://bucket/repeated", storage)


def test_a_store_that_refuses_fails_the_tuples_and_a_waiting_spout_is_not_kept(s3):
    with writing("s3://later/out", storage=s3, conf={"topology.max.spout.pending": 1}) as bolt:
        bolt.send([1])
        bolt.advance(0.3)
        assert bolt.failed() == [(1,)] and "s3://later/out" in bolt.cluster.errors("tested")[0]
        fsspec.filesystem("s3", **s3).mkdir("later")
        bolt.send([1])
        bolt.advance(0.3)
        assert bolt.acked() == [(1,)]


def test_a_file_system_that_renames():
    acks_only_finished_files("memory://out", {})


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_hdfs(tmp_path, ports):
    with servers.hdfs(tmp_path, ports) as url:
        system, _ = fsspec.url_to_fs(url)

        def has_data_node():
            try:
                return system.pipe_file("/probe", b"x") or True
            except OSError as error:
                print(error)
                return False

        until(has_data_node, 60)
        acks_only_finished_files(f"{url}/out", {"user": "squall"})
