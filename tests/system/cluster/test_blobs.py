"""The blob store, and blobs in running topologies."""

import gzip
import json
import random
import shutil
import uuid
from pathlib import Path

import pytest
from streamparse.thrift import storm_thrift as thrift
from thriftpy2.thrift import TApplicationException

from probes import Bolt
from topologies import bolt, spout, zipped
from waiting import until


@pytest.fixture
def put(cluster):
    def put(data, key=None):
        with cluster.client() as nimbus:
            name = key or f"blob-{uuid.uuid4().hex[:8]}"
            meta = thrift.SettableBlobMeta([])
            session = nimbus.beginUpdateBlob(key) if key else nimbus.beginCreateBlob(name, meta)
            nimbus.uploadBlobChunk(session, data)
            nimbus.finishBlobUpload(session)
        return name

    return put


def test_the_commands_create_read_change_and_delete(cluster, tmp_path):
    def blobstore(*arguments, **options):
        return cluster.squall("blobstore", *arguments, cwd=tmp_path, **options)

    data = random.Random(0).randbytes(3_000_000)
    (tmp_path / "in").write_bytes(data)
    blobstore("create", "model.bin", "-f", "in", "--acl", "o::r--,u:ops:rwa", "-r", 2)
    blobstore("cat", "model.bin", "-f", "out")
    assert (tmp_path / "out").read_bytes() == data
    [first] = json.loads(blobstore("list", "model.bin", "--json").stdout)
    assert first["acl"] == "o::r--,u:ops:rwa"
    assert "already exists" in blobstore("create", "model.bin", input="").stderr

    blobstore("update", "model.bin", input="newer")
    blobstore("set-acl", "-s", "o::rw", "model.bin")
    assert blobstore("cat", "model.bin").stdout == "newer"
    [second] = [
        each
        for each in json.loads(blobstore("list", "--json").stdout)
        if each["key"] == "model.bin"
    ]
    assert second["version"] > first["version"] and second["acl"] == "o::rw-"
    assert blobstore("replication", "--update", "-r", 3, "model.bin").stdout.endswith(" 1\n")

    blobstore("delete", "model.bin")
    assert "There is no blob model.bin" in blobstore("cat", "model.bin").stderr
    assert "is not a blob key" in blobstore("create", "../out", input="").stderr


def test_a_cancelled_upload_leaves_nothing(cluster):
    session = cluster.call("beginCreateBlob", "cancelled", thrift.SettableBlobMeta([]))
    cluster.call("cancelBlobUpload", session)
    with pytest.raises(thrift.KeyNotFoundException):
        cluster.call("getBlobMeta", "cancelled")
    assert not Path(session).exists()


class Reader(Bolt):
    def process_tick(self, tup):
        self.note("read", [Path(each).read_text() for each in self.storm_conf["test.files"]])


def reading(submit, blobs, *files):
    conf = {"topology.blobstore.map": blobs, "topology.tick.tuple.freq.secs": 0.05}
    return submit(conf | {"test.files": files}, spout=spout(), reader=bolt(Reader))


def test_blobs_appear_beside_the_code_and_follow_updates(cluster, submit, put, tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/t").write_text("tar")
    tar = Path(shutil.make_archive(tmp_path / "tree", "gztar", tmp_path / "tree")).read_bytes()
    plain = put(b"one")
    packed = {"z": zipped({"a/b": "zip"}), "t": tar, "g": gzip.compress(b"gzip")}
    blobs = {put(data): {"localname": name, "uncompress": True} for name, data in packed.items()}
    topology = reading(submit, blobs | {plain: {}}, plain, "z/a/b", "t/inner/t", "g")
    assert topology.notes("reader", "read", 1)[0] == ["one", "zip", "tar", "gzip"]

    put(b"two", plain)
    until(lambda: topology.notes("reader", "read")[-1][0] == "two")
    assert len(topology.notes("reader", "start")) == 1
    assert f"is in use by {topology.name}" in cluster.squall("blobstore", "delete", plain).stderr


def test_a_blob_can_restart_its_users(submit, put):
    key = put(b"one")
    topology = reading(submit, {key: {"localname": "f", "workerRestart": True}}, "f")
    topology.notes("reader", "read", 1)
    put(b"two", key)
    topology.notes("reader", "start", 2)
    until(lambda: topology.notes("reader", "read")[-1] == ["two"])


def test_a_damaged_archive_costs_only_the_topology_that_was_submitted_with_it(
    submit, put, tmp_path
):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/t").write_text(random.Random(0).randbytes(200_000).hex())
    good = Path(shutil.make_archive(tmp_path / "tree", "xztar", tmp_path / "tree")).read_bytes()
    damaged = good[:150_000] + bytes(100) + good[150_100:]
    key = put(good)
    healthy = reading(submit, {key: {"uncompress": True, "workerRestart": True}})
    with pytest.raises(TApplicationException, match=f"{healthy.name} unpacks {key}, but it is not"):
        put(damaged, key)
    assert reading(submit, {put(damaged): {"uncompress": True}}).error("reader", "not a readable")
    healthy.notes("reader", "read", len(healthy.notes("reader", "read")) + 3)
    assert len(healthy.notes("reader", "start")) == 1


def test_a_restart_cannot_put_a_blob_in_place_of_code(cluster, submit, put):
    topology = reading(submit, {})
    option = f"topology.blobstore.map={{{put(b'')}: {{localname: probes.py}}}}"
    assert "also in the code" in cluster.squall("restart", topology.name, "-c", option).stderr
    topology.notes("reader", "read", len(topology.notes("reader", "read")) + 3)


def test_a_blob_that_leads_outside_is_not_unpacked(submit, put):
    key = put(zipped({"../../escaped": ""}))
    topology = reading(submit, {key: {"uncompress": True}})
    assert topology.error("reader", f"blob {key}: The path ../../escaped leads outside")


@pytest.mark.parametrize(
    ("exists", "name", "message"),
    [
        (False, "f", "names absent, which is not a blob"),
        (True, "../f", "leads outside"),
        (True, "a/b", "needs a plain file name"),
        (True, "probes.py", "also in the code"),
    ],
)
def test_a_bad_map_is_refused(submit, put, exists, name, message):
    with pytest.raises(thrift.InvalidTopologyException) as caught:
        reading(submit, {put(b"") if exists else "absent": {"localname": name}})
    assert message in caught.value.msg
