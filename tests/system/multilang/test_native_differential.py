"""The same seeded components run on the wire and on the native path, and must do the same."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

import jars
from tools import require
from topologies import bolt, spout
from waiting import until

SEEDED = Path(__file__).parents[2] / "peers/seeded.py"
PYLEUS = "com.yelp.pyleus.serializer.MessagePackSerializer"
STREAMS = "default", "keyed", "dealt", "everyone", "both", "unread", "aimed"


def subjects(library):
    common = "spout", "automatic", "manual", "batching"
    return common if library.startswith("storm.py") else (*common, "tickless")


def run(submit, library, seed, is_native, files=(), python=sys.executable, path="", raises=True):
    names = subjects(library)
    streams = {name: ["label", "value"] for name in STREAMS}
    own = {"topology.multilang.serializer": PYLEUS} if library.endswith("msgpack") else {}

    def sink(groupings, par):
        inputs = {(each, stream): how for each in names for stream, how in groupings.items()}
        return bolt((sys.executable, "sink.py"), inputs, par=par)

    def subject(name):
        is_batching = name in ("batching", "tickless")
        inputs = {("spout", "batched" if is_batching else "work"): "shuffle"}
        ticks = {"topology.tick.tuple.freq.secs": 0.1} if is_batching else {}
        return bolt((python, f"{name}.py"), inputs, streams=streams, conf=own | ticks)

    inputs = {key: ["n", "value"] for key in ["work", "batched"]}
    shared = {"default": "all", "both": ["value"], "keyed": ["value"], "dealt": "shuffle"}
    roles = {f"{r}.py": f"import seeded; seeded.main({r!r})" for r in (*names, "sink")}
    topology = submit(
        {
            "test.seed": seed,
            "test.count": 600,
            "test.raises": raises,
            "topology.multilang.native": is_native,
            "topology.environment": {"LIBRARY": library, "PYTHONPATH": str(path)},
            "topology.max.tuple.bytes": 8000,
        },
        files={"seeded.py": SEEDED.read_text(), **roles, **dict(files)},
        spout=spout((python, "spout.py"), streams=streams | inputs, conf=own),
        **{name: subject(name) for name in names[1:]},
        sink=sink(shared | {"everyone": "all"}, 2),
        aimed=sink({"aimed": "direct", "both": "shuffle", "everyone": "all"}, 1),
    )
    topology.notes("spout", "done", 1)
    worker = psutil.Process(int(re.findall(r"as pid (\d+)", topology.log("spout"))[0])).parent()
    topology.drain()
    until(lambda: not worker.is_running())  # it logs the last metrics as it stops
    for name in names:
        paths = re.findall(r"Takes the (\w+) path", topology.log(name))
        assert paths == ["native" if is_native else "wire"], topology.log(name)[:2000]
    return observe(topology, names)


def observe(topology, names):
    """All that does not depend on timing, or on where a shuffle starts."""
    seen, reached = defaultdict(list), defaultdict(set)
    for name in "sink", "aimed":
        for task, tuples in topology.by_task(name, "got").items():
            for source, stream, label, values in tuples:
                reached[label].add(task)
                seen[source, "any" if stream == "dealt" else task].append([stream, values])
    for name in names:
        seen[name, "any"].sort()
        for event in "start", "got", "tick", "raised":
            seen[name, event] = topology.notes(name, event)
        for label, stream, reply in topology.notes(name, "replied"):
            if stream == "dealt" and isinstance(reply, list):
                assert set(reply) == reached[label]
                reply = len(reply)
            seen[name, "replied"].append([label, reply])
        log = topology.log(name)
        seen[name, "logs"] = re.findall(r" (\w+) (?:.* - )?(seeded (?:log|print|error) .*)", log)
        seen[name, "errors"] = sorted(
            re.findall(r"ERROR (Bad message, because [^:]*|Shell Process Exception: \w+)", log)
        )
        seen[name, "raised"] += re.findall(r"ValueError: seeded error \d+", log)
        metrics = map(json.loads, re.findall(r"Metrics: (.*)", log))
        seen[name, "metrics"] = {key: value for each in metrics for key, value in each.items()}
    seen["heard"] = sorted(topology.notes("spout", "heard"))
    return seen


def compare(submit, library, seed, **options):
    wire, native = (run(submit, library, seed, each, **options) for each in (False, True))
    assert wire.keys() == native.keys()
    for key in wire:
        assert native[key] == wire[key], key
    verdicts = [verdict for verdict, _ in wire["heard"]]
    raises = options.get("raises", True)
    assert min(map(verdicts.count, ["ack", "fail"])) > (50 if raises else 25)
    assert all(wire[name, kind] for name in subjects(library) for kind in ("logs", "metrics"))
    reporting = subjects(library)[: 4 if raises else 1]
    assert all(wire[name, "errors"] for name in reporting) and wire["batching", "tick"]


def storm_py(library, version=jars.peers.STORM_VERSION):
    if not library.startswith("storm.py"):
        return {}
    require("mvn")
    return {"storm.py": jars.peers.multilang("py", version)}


@pytest.mark.parametrize("library", ["pystorm", "pystorm msgpack", "storm.py json"])
def test_a_library_does_the_same_on_both_paths(submit, library):
    compare(submit, library, 0, files=storm_py(library))


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize(
    "library", ["pystorm", "pystorm msgpack", "streamparse", "storm.py json", "storm.py"]
)
def test_other_seeds(submit, library, seed):
    compare(submit, library, seed, files=storm_py(library))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "version", ["3.0.0", "3.0.1", "3.0.2", "3.0.3", "3.1.0", "3.1.1", "3.1.2", "3.1.3"]
)
def test_older_releases_of_pystorm(submit, version):
    path = jars.peers.packages(f"pystorm=={version}")
    raises = version >= "3.1"  # an older batching bolt repeats a batch that raises, at every tick
    compare(submit, "pystorm", version, path=path, raises=raises)


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["1.0.2", "1.1.1", "1.2.2", "2.4.0", "2.5.0"])
def test_older_releases_of_storm_py(submit, version):
    raises = version >= "1.2.3"  # on Python 3, an older one dies as it reports an exception
    compare(submit, "storm.py", version, files=storm_py("storm.py", version), raises=raises)
