"""Runs a released commit, and writes what it stored to a folder of that commit's name.

    python tests/system/upgrade/make_snapshots.py COMMIT

It builds the commit from git's history in a temporary environment, and needs what the tests need.
Add snapshots for each release that changes a stored format, and never edit an old one.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Which topologies keep their state in PostgreSQL. So each store has state in both databases, and
# so has each topology.
IN_POSTGRESQL = {"embedded": ["pipeline"], "zookeeper": ["api", "flux"]}


def build_and_run(commit):
    with tempfile.TemporaryDirectory() as name:
        source, programs = Path(name, "source"), Path(name, "venv/bin")
        source.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[2])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        subprocess.check_call([sys.executable, "-m", "venv", programs.parent])
        wanted = [f"{source}[kafka,peers,sql]", "pytest"]
        subprocess.check_call([programs / "pip", "install", "--quiet", *wanted])
        environment = os.environ | {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(source / "tests/support"),  # the helpers that suit that commit
        }
        command = [programs / "python", "-B", HERE / "make_snapshots.py", commit, "--built"]
        subprocess.check_call(command, cwd=name, env=environment)


def write_snapshots(folder):
    import jars

    storm_lib = jars.storm()  # before HOME changes, as it is cached there
    for name in "PYTHONPATH", "STORM_CONF_DIR", "STORM_HOME", "XDG_STATE_HOME":
        os.environ.pop(name, None)
    folder.mkdir(exist_ok=True)
    sums = []
    for store in IN_POSTGRESQL:
        data = snapshot(store, storm_lib).encode()
        (folder / f"{store}.txt").write_bytes(data)
        sums.append(f"{hashlib.sha256(data).hexdigest()}  {store}.txt\n")
    (folder / "SHA256SUMS").write_text("".join(sums))


def snapshot(store, storm_lib):
    import scenario
    import snapshots

    from daemons import Cluster, Ports
    from postgres import Postgres, _program
    from zookeeper import ZooKeeper

    with ExitStack() as stack:
        enter = stack.enter_context
        scratch, ports = Path(enter(tempfile.TemporaryDirectory())), enter(Ports())
        (root := scratch / "root").mkdir()
        kafka, _ = enter(scenario.mock_kafka())
        os.environ.update(HOME=str(root), KAFKA=kafka)
        (postgres := enter(Postgres(ports.reserve()))).start()
        database, conf, client = postgres.create_database(), {}, None
        if store == "zookeeper":
            zookeeper = enter(ZooKeeper(scratch / "zookeeper", ports.reserve(), storm_lib))
            zookeeper.start()
            conf, client = zookeeper.conf, enter(zookeeper.client())
        with Cluster(root / "cluster", ports, scenario.SLOTS, conf) as cluster:
            scenario.start(cluster, store)
            fill(cluster, store, root, database, kafka)
        if store == "zookeeper":
            # So that one snapshot has the supervisor's copy of the code, and one must fetch it.
            shutil.rmtree(root / "cluster/state/supervisor/stormdist")
        files = [each for each in sorted(root.rglob("*")) if is_kept(each.relative_to(root))]
        files = [each for each in files if each.is_file()]
        slots = cluster.conf["supervisor.slots.ports"]
        return snapshots.take(files, root, slots, database, kafka, client, _program("pg_dump"))


def is_kept(path):
    """Not logs and scratch files, nor SQLite's journals, whose content is in the dumps."""
    return not (
        {"logs", "inbox", "workers", "__pycache__"} & set(path.parts)
        or path.match("cluster/*.log")
        or path.name.endswith(("lock", "-journal", "-wal", "-shm"))
    )


def fill(cluster, store, root, database, kafka):
    import scenario

    from daemons import as_options
    from waiting import until

    def submit(name, file, *options, conf=()):
        # No tuple may time out on a busy machine: its replay would count twice.
        conf = {"topology.message.timeout.secs": 600, **dict(conf)}
        path = HERE / "topologies" / name / file
        scenario.run(cluster, "submit", path, *options, *as_options(conf))

    def state(name):
        if name in IN_POSTGRESQL[store]:
            return {"topology.state.url": database.url}
        return (
            {"topology.state.url": f"sqlite:///{root}/state.sqlite"} if store != "embedded" else {}
        )

    def has_saved(name, spout, position):
        options = as_options(state(name))
        return position in scenario.run(cluster, "state", "show", name, spout, *options)

    scenario.run(cluster, "blobstore", "create", "price", input=scenario.PRICE)
    scenario.run(cluster, "blobstore", "create", "unused", input="first")
    scenario.run(cluster, "blobstore", "update", "unused", input="second")
    submit("stock", "topology.yaml", "--env-filter", "--inactive", "--name", "gone")
    scenario.run(cluster, "kill", "gone", "-w", 0)
    until(lambda: not cluster.summary("gone"))
    submit("stock", "topology.yaml", "--env-filter", "--inactive")
    scenario.append(root, [])
    for name, file, conf in [
        ("api", "topology.py", {}),
        ("flux", "topology.yaml", {"sql.url": f"sqlite:///{root}/totals.sqlite"}),
        ("pipeline", "topology.py", {"sql.url": database.url, "kafka.bootstrap.servers": kafka}),
    ]:
        (root / name).mkdir()
        submit(name, file, conf=conf | state(name) | {"jsonl.folder": str(root / name)})
    scenario.append(root, scenario.BEFORE)
    expected = scenario.expected(scenario.BEFORE, watermark=scenario.BEFORE[-1].time)
    until(lambda: scenario.results(root, database) == expected, 60)
    offset = f"'offset': {(root / 'events.log').stat().st_size},"
    until(lambda: has_saved("flux", "lines", offset) and has_saved("pipeline", "lines", offset))
    until(lambda: has_saved("api", "events", f'["acked"] {len(scenario.BEFORE)}'))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [commit]:
            build_and_run(commit)
        case [commit, "--built"]:
            write_snapshots(HERE / commit)
        case _:
            sys.exit(__doc__)
