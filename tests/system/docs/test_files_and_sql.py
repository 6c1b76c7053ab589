"""The programs of files.md, formats.md, sql.md and options.md."""

import json
import re
import sqlite3
from contextlib import closing

import fsspec
import pyarrow.parquet as pq
import yaml

import servers
from jars import ROOT
from projects import write
from squall import Spout, Topology
from squall.connectors import FileSpout, JsonLinesBolt
from squall.testing import LocalCluster
from waiting import until


def test_archive_uploads_every_line_of_the_logs(block, ports, tmp_path):
    logs = write(tmp_path / "logs", {"a.log": "one\ntwo\n", "b.log": "three\n", "c.txt": "no\n"})
    archive = block("docs/files.md", "class Archive(").replacing("/var/log/nginx", logs)
    program = archive.run(Topology=Topology, FileSpout=FileSpout, JsonLinesBolt=JsonLinesBolt)
    with servers.s3(tmp_path, ports.reserve()) as storage:
        s3 = fsspec.filesystem("s3", **storage)
        s3.mkdir("logs")
        with LocalCluster(program["Archive"], {"jsonl.storage": storage}) as cluster:
            cluster.next_tuple("lines")
            cluster.advance(60)
        s3.invalidate_cache()
        files = s3.cat("logs/nginx/out-*.jsonl")

    rows = [json.loads(line) for content in files.values() for line in content.splitlines()]
    assert sorted((row["path"], row["line"]) for row in rows) == [
        (f"{logs}/a.log", "one"),
        (f"{logs}/a.log", "two"),
        (f"{logs}/b.log", "three"),
    ]
    assert len({row["id"] for row in rows}) == 3


def test_counts_upserts_and_keeps_the_greater_count(block, database):
    class Given(Spout):
        outputs = ["word", "count"]

        def next_tuple(self):
            pass

    counts = block("docs/sql.md", "class Counts(").replacing("...", "count = Given.spec()")
    counts = counts.replacing("postgresql://squall@db/shop", database.url)
    program = counts.run(Topology=Topology, Given=Given)
    database.execute("CREATE TABLE counts (word text PRIMARY KEY, count integer)")
    with LocalCluster(program["Counts"]) as cluster:
        for rows in [("rain", 1), ("wind", 5)], [("rain", 2), ("wind", 4)]:
            cluster.feed("count", *rows)
            cluster.advance(1)
        assert cluster.acked("count") == [0, 1, 2, 3]
    assert database.execute("SELECT * FROM counts ORDER BY word") == [("rain", 2), ("wind", 5)]


def test_flux_and_shell_components_name_a_connector_as_the_options_page_shows(deploy, tmp_path):
    page = (ROOT / "docs/options.md").read_text()
    flux, shell = (
        re.findall(r"`(.*?)`", re.search(rf"^\| {way}.*", page, re.M)[0])
        for way in ("Flux", "Thrift")
    )
    command, script, conf = shell
    [option] = yaml.safe_load(conf).items()
    bolts = {
        "flux": yaml.safe_load("\n".join(flux)),
        "shell": {
            "className": "org.apache.storm.flux.wrappers.bolts.FluxShellBolt",
            "constructorArgs": [[command, script], []],
            "configMethods": [{"name": "addComponentConfig", "args": list(option)}],
        },
    }
    topology = {
        "name": "connectors",
        "config": {
            "file.path": "*.log",
            "sql.url": f"sqlite:///{tmp_path}/lines.sqlite",
            "sql.table": "lines",
            "sql.columns": ["line"],
        },
        "spouts": [{"id": "lines", "className": "squall.connectors.FileSpout"}],
        "bolts": [{"id": name, **bolt} for name, bolt in bolts.items()],
        "streams": [{"from": "lines", "to": name, "grouping": {"type": "ALL"}} for name in bolts],
    }
    folder = write(tmp_path / "job", {"topology.yaml": yaml.safe_dump(topology), "a.log": "a\nb\n"})
    with closing(sqlite3.connect(tmp_path / "lines.sqlite")) as database:
        database.execute("CREATE TABLE lines (line text)")
        deploy("connectors", folder / "topology.yaml")

        def lines():
            return sorted(line for (line,) in database.execute("SELECT line FROM lines"))

        until(lambda: len(lines()) >= 4)
        assert lines() == ["a", "a", "b", "b"]


def test_convert_turns_csv_into_parquet(block, tmp_path):
    write(tmp_path / "orders", {"a.csv": "shop;cents\nOslo;12\n"})
    convert = block("docs/formats.md", "class Convert(").replacing("/data/o", f"{tmp_path}/o")
    program = convert.replacing("/data/p", f"{tmp_path}/p").run()
    with LocalCluster(program["Convert"], {"topology.until.done": True}) as cluster:
        cluster.next_tuple("orders")
        cluster.advance(5)
    assert pq.read_table(tmp_path / "parquet").to_pylist() == [{"shop": "Oslo", "cents": 12}]


def test_orders_are_polled(block, database):
    orders = block("docs/sql.md", "class Orders(")
    program = orders.replacing("postgresql://squall@db/shop", database.url).run(Topology=Topology)
    database.execute("CREATE TABLE orders (id serial PRIMARY KEY, cents integer)")
    with LocalCluster(program["Orders"]) as cluster:
        for cents in 12, 7:
            database.execute(f"INSERT INTO orders (cents) VALUES ({cents})")
            cluster.advance(2)
            cluster.next_tuple("orders", 2)
        assert cluster.emitted("orders") == [({"id": 1, "cents": 12},), ({"id": 2, "cents": 7},)]
