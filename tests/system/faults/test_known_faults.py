"""The kinds of fault for which Storm has had CVEs. TLS and frames have their own files."""

import asyncio
import json
import os
import pickle
import stat
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
import psutil
import pynng
import pytest
from msgspec.structs import replace
from streamparse.thrift import storm_thrift as thrift
from thriftpy2.thrift import TException

import wire
from daemons import squall
from functions import curl
from probes import Bolt, Numbers
from squall.cluster.protocol.questions import Look
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.cluster.store.factory import open_store
from squall.cluster.store.records import Deployment
from squall.stream.batch import Batch
from squall.stream.link import Envelope
from squall.thrift.idl import storm
from squall.worker.net.transport import _proof
from topologies import Submitter, bolt, spout, to_thrift, upload, zipped
from waiting import until
from web import MARKUP, Web


class Touch:
    """Unpickling it makes the file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_unsafe_deserialisation(cluster, submit, tmp_path):
    trap = pickle.dumps(Touch(tmp_path / "ran"), protocol=0)
    topology = submit({"topology.workers": 2}, spout=spout(Numbers), sink=bolt())
    topology.acked(1)
    port = topology.places()[1][1]
    with pynng.Push0(dial=f"tcp://127.0.0.1:{port}") as stranger:
        stranger.send(trap)
        until(lambda: "not from a worker of this topology" in topology.log("worker"))
    sockets = psutil.Process(cluster.daemons[0].process.pid).net_connections()
    for port in {each.laddr.port for each in sockets if each.status == "LISTEN"}:
        with closing(wire.connect(port)) as connection:
            connection.sendall(wire.framed(trap))
            wire.until_closed(connection)
    with cluster.own_client() as nimbus:
        nimbus.uploadNewCredentials(topology.name, storm.Credentials({"TGT": trap.decode()}))
        with pytest.raises(TException, match="cannot take this question"):
            nimbus.ask(trap)
    parts = to_thrift({"spout": spout()})
    parts.spouts["spout"].spout_object = thrift.ComponentObject(serialized_java=trap)
    with cluster.client() as nimbus, pytest.raises(thrift.InvalidTopologyException):
        nimbus.submitTopology("trap", upload(nimbus, zipped({})), "{}", parts)
    (tmp_path / "t.yaml").write_text(f"name: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    assert cluster.squall("submit", tmp_path / "t.yaml").returncode == 1
    topology.keeps_flowing()
    assert not (tmp_path / "ran").exists()


class Arguments(Bolt):
    def setup(self):
        self.note("argv", sys.argv[1:])


def test_shell_injection(cluster, submit):
    words = "; mkdir ran $(mkdir ran) `mkdir ran` '\"| mkdir ran"
    files = {f"{words}.py": bolt(Arguments).script()}
    parts = {"spout": spout(), words: bolt((sys.executable, f"{words}.py"))}
    conf = {"topology.environment": {"A": words}, "worker.childopts": words}
    topology = submit(conf, name=f"x{words}", files=files, **parts)
    assert topology.notes(words, "argv", 1) == [[]]
    assert topology.id in cluster.call("getTopologyHistory", words).topo_ids
    assert cluster.squall("logs", topology.name, "--grep", words).returncode == 0
    assert not [
        *cluster.folder.rglob("ran"),
        *Path(psutil.Process(cluster.daemons[0].process.pid).cwd()).glob("ran"),
    ]


def put_blob(cluster, key, path):
    result = cluster.squall("blobstore", "create", key, "--file", path)
    assert result.returncode == 0, result.stderr


def test_path_escape(cluster, submit, tmp_path):
    (private := tmp_path / "private").write_text("PRIVATE")
    up = "../" * 20 + str(private).lstrip("/")
    with cluster.own_client() as nimbus:
        for name in str(private), up, nimbus.beginFileUpload() + f"/{up}":
            for attempt, *arguments in (
                (nimbus.beginFileDownload, name),
                (nimbus.uploadChunk, name, b"lost"),
                (nimbus.beginBlobDownload, name),
                (nimbus.beginCreateBlob, name, storm.SettableBlobMeta([])),
                (nimbus.deleteBlob, name),
            ):
                with pytest.raises(TException):
                    attempt(*arguments)
    put_blob(cluster, "escape", private)
    for bad in (
        {"files": {up: "lost"}},
        {"conf": {"topology.blobstore.map": {"escape": {"localname": up}}}},
        {"name": up},
    ):
        with pytest.raises(thrift.InvalidTopologyException):
            submit(**bad, spout=spout())
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(private)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link"))
    put_blob(cluster, "links", tmp_path / "links.tar")
    conf = {
        "topology.blobstore.map": {"links": {"uncompress": True}},
        "storm.log.dir": str(tmp_path),
    }
    files = {"b.py": bolt().script()}
    topology = submit(conf, files=files, spout=spout(), **{up: bolt((sys.executable, "b.py"))})
    topology.acked(1)
    web = Web(cluster)
    for reply in (
        web.get("/api/v1/log", file=up),
        web.get("/logs.txt", topology=up),
        web.get("/logs.txt", topology=topology.id, component=up),
        web.get("/static/" + up.replace("/", "%2F")),
    ):
        assert "PRIVATE" not in reply.text
    assert private.read_text() == "PRIVATE" and not [*tmp_path.glob("*.log")]
    topology.kill(0)
    topology.until_removed()
    for key in "escape", "links":
        cluster.squall("blobstore", "delete", key)


def test_unbounded_memory_by_names_that_clients_choose(own_cluster):
    own_cluster.start("dev", {"drpc.max.functions": 2, "drpc.request.timeout.secs": 0.01})
    for number in range(10):  # each name is forgotten with its last request
        assert curl(own_cluster, f"/drpc/name{number}")[0] == 504
    with own_cluster.own_client() as nimbus, pytest.raises(TException, match="1,000 uploads"):
        for _ in range(1001):
            nimbus.beginFileUpload()


class Talkative(Bolt):
    def process(self, tup):
        conf = self.storm_conf
        said = [conf[key] for key in ("sink.url", "kafka", "s3", "pem", "top.password")]
        said += [os.environ["API_TOKEN"], Path(os.environ["SQUALL_CREDENTIALS_FILE"]).read_text()]
        self.note("cluster's", [conf["ui.token"], conf["drpc.http.token"]])
        self.log(f"logged {said} {conf['pem']}")
        print("printed", *said, file=sys.stderr, flush=True)
        raise ValueError(f"raised {said} with {conf['sink.url'].split(':')[2].split('@')[0]}")


def test_secrets_shown(own_cluster, tmp_path):
    token = "hunter2-of-the-web-ui"
    own_cluster.start("dev", {"ui.token": token, "drpc.http.token": token, "a.secret": "hunter2"})
    own = {
        "sink.url": "postgresql://me:hunter2%40url@db/x",
        "kafka": {"sasl.password": "hunter2\\'\"é", "bootstrap.servers": "visible:9092"},
        "s3": {
            "key": "id",
            "secret": "hunter2/s3+",
            "client_kwargs": {"aws_session_token": "hunter2t"},
        },
        "pem": 'Login required user="me" password="hunter2 jaas";',
        "private.key": "first line\nhunter2 second line",
    }
    conf = {"top.password": "hunter2-top", "topology.environment": {"API_TOKEN": "hunter2-env"}}
    with Submitter(own_cluster, tmp_path) as submit:
        topology = submit(conf, active=False, spout=spout(), sink=bolt(Talkative, conf=own))
        other = submit(spout=spout(("no-such-program", "--password=hunter2-argv")))
        with own_cluster.own_client() as nimbus:
            nimbus.uploadNewCredentials(topology.name, storm.Credentials({"any": "hunter2-cred"}))
            nimbus.activate(topology.name)
            assert "visible:9092" in topology.error("sink", "exited with status")
            shown = [other.error("spout", "no-such-program"), nimbus.getTopology(other.id)]
            by_id = "getTopologyConf", "getTopology", "getUserTopology", "getTopologyInfo"
            shown += [getattr(nimbus, each)(topology.id) for each in by_id]
            shown += [nimbus.getNimbusConf(), nimbus.getChangeStatus(topology.name)]
            shown += [nimbus.getTopologyPageInfo(topology.id, None, True)]
            shown += [nimbus.getComponentPageInfo(topology.id, "sink", None, True)]
            shown += [nimbus.ask(msgspec.msgpack.encode(Look()))]
        assert topology.notes("sink", "cluster's")[0] == [None, None]
        for path in (
            f"/topology.html?id={topology.id}",
            f"/component.html?id=sink&topology_id={topology.id}",
            f"/component.html?id=spout&topology_id={other.id}",
            f"/api/v1/topology/{topology.id}",
            f"/api/v1/topology/{topology.id}/component/sink",
            "/api/v1/cluster/configuration",
            f"/logs.txt?topology={topology.id}",
        ):
            reply = Web(own_cluster).request("GET", path, auth=("", token))
            assert reply.status_code == 200
            shown.append(reply.text)
        assert all(each in topology.log("sink") for each in ("logged", "printed", "raised"))
        with pytest.raises(thrift.InvalidTopologyException) as refused:
            submit({"topology.environment": {"API_TOKEN": "hunter2", "A": []}}, spout=spout())
        shown += [refused.value, topology.log(), other.log(), own_cluster.daemons[0].output]
        shown += [squall("list", "-c", "ui.token=hunter2").stderr]
        assert not [each for each in map(str, shown) if "hunter2" in each]


@pytest.mark.parametrize(
    "overrides",
    [
        {"topology.blobstore.map": {"absent": {}}},
        {"topology.workers": 0},
        {"topology.tasks": 1_000_000},
        {"topology.drpc.gather": True},
        {"drpc.servers": 5},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_checks_missing_from_rebalance_and_restart(cluster, submit, overrides):
    with pytest.raises(thrift.InvalidTopologyException):
        submit(overrides, spout=spout())
    topology, text = submit(spout=spout()), json.dumps(overrides)
    with cluster.own_client() as nimbus:
        with pytest.raises(TException):
            nimbus.rebalance(topology.name, storm.RebalanceOptions(0, topology_conf_overrides=text))
        with pytest.raises(TException):
            nimbus.restartTopology(topology.name, text, 0)
        assert not nimbus.getChangeStatus(topology.name).changing


def test_blob_keys_trusted(own_cluster, tmp_path):
    """A topology cannot remove another's files, and one whose files are gone blocks nothing."""
    daemon = own_cluster.start("dev")
    (tmp_path / "data").write_text("data")
    put_blob(own_cluster, "shared", tmp_path / "data")
    submit, uses = Submitter(own_cluster, tmp_path), {"topology.blobstore.map": {"shared": {}}}
    victim, other = submit(uses, spout=spout()), submit(uses, spout=spout())
    victim.acked(1)
    other.kill(0)
    other.until_removed()
    assert own_cluster.squall("blobstore", "cat", "shared").stdout == "data"
    assert "in use" in own_cluster.squall("blobstore", "delete", "shared").stderr
    daemon.stop()
    for path in Path(own_cluster.conf["storm.local.dir"], "nimbus/vault").iterdir():
        path.unlink()
    own_cluster.start("dev")
    assert submit(spout=spout(), sink=bolt()).acked(1) and own_cluster.summary(victim.name)


class Identity(Bolt):
    def setup(self):
        conf = self.storm_conf
        self.note("is", [os.getuid(), conf["topology.submitter.user"], conf["storm.id"]])


def test_wrong_user(cluster, submit):
    claims = {"topology.submitter.user": "nobody", "storm.id": "another-1-1"}
    conf = claims | {"supervisor.run.worker.as.user": True, "storm.doAsUser": "nobody"}
    topology = submit(conf, spout=spout(), sink=bolt(Identity))
    with cluster.own_client() as nimbus:
        topology.notes("sink", "is", 1)
        nimbus.restartTopology(topology.name, json.dumps(claims), 0)
    user = psutil.Process().username()
    assert {tuple(each) for each in topology.notes("sink", "is", 2)} == {
        (os.getuid(), user, topology.id)
    }
    assert cluster.summary(topology.name).owner == user


def test_browser(cluster, submit):
    files = {"b.py": bolt().script()}
    topology = submit(files=files, spout=spout(), **{MARKUP: bolt((sys.executable, "b.py"))})
    page = Web(cluster).get("/topology.html", id=topology.id).text
    assert "onerror" in page and MARKUP not in page
    for key, path in ("ui.port", "/api/v1/cluster/summary"), ("drpc.http.port", "/none"):
        for method in "GET", "OPTIONS":
            request = f"{method} {path}?callback=steal HTTP/1.0\r\nHost: localhost\r\n"
            with closing(wire.connect(cluster.conf[key])) as connection:
                connection.sendall(f"{request}Origin: http://localhost\r\n\r\n".encode())
                answer = wire.until_closed(connection).lower()
            assert (
                b"nosniff" in answer and b"access-control" not in answer and b"steal" not in answer
            )


def reachable_by_others(folder):
    for path in folder.iterdir():
        if path.lstat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) and not path.is_symlink():
            yield from reachable_by_others(path) if path.is_dir() else [path]


def test_readable_files(own_cluster, tmp_path, monkeypatch):
    """Even in folders that an operator has left open, and with no umask."""
    folders = [own_cluster.folder / name for name in ("state", "logs", "temporary")]
    monkeypatch.setenv("TMPDIR", str(folders[2]))
    before = os.umask(0)
    try:
        for each in folders:
            each.mkdir()
        own_cluster.start("dev", {"storm.log.dir": str(folders[1])})
    finally:
        os.umask(before)
    (tmp_path / "data").write_text("data")
    put_blob(own_cluster, "blob", tmp_path / "data")
    conf = {"topology.blobstore.map": {"blob": {}}, "topology.workers": 2}
    Submitter(own_cluster, tmp_path)(conf, spout=spout(), sink=bolt()).acked(1)
    assert [path for each in folders for path in reachable_by_others(each)] == []


def test_a_worker_takes_tuples_only_from_its_own_topology(cluster, submit):
    """The sender knows all that Nimbus tells a client. Only the topology's secret lets it in."""
    topology = submit({"topology.workers": 2}, spout=spout(), sink=bolt())
    other = submit(active=False, spout=spout())
    topology.acked(1)

    async def stored():
        async with open_store(parse(ClusterSettings, cluster.conf)) as (store, _):
            return {each.id: each for each in store.load(Deployment)}

    deployments = asyncio.run(stored())
    own = deployments[topology.id]
    at = {each.executors[0].component: each for each in own.assignment.workers}
    source, target = (at[name].executors[0].tasks[0] for name in ("spout", "sink"))
    sender, receiver = at["spout"].slot, at["sink"].slot
    proofs = {
        "no secret": _proof(replace(own, secret=""), receiver),
        "another's secret": _proof(replace(own, secret=deployments[other.id].secret), receiver),
        "for another port": _proof(own, sender),
        "genuine": _proof(own, receiver),
    }
    with pynng.Push0(dial=f"tcp://{receiver}") as line:
        for value, proof in proofs.items():
            payload = json.dumps([value]).encode()
            batch = Batch(source, target, "default", [payload], [()], [0], len(payload))
            envelope = Envelope(1, 1, 0, {}, {}, {}, [batch])
            line.send(msgspec.msgpack.encode([proof, own.assignment.epoch, sender, envelope]))
        assert topology.notes("sink", "got", 2) == [0, "genuine"]
    with cluster.own_client() as nimbus:
        assert own.secret.encode() not in nimbus.ask(msgspec.msgpack.encode(Look()))
