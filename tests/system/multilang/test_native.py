"""Which components take the native path, and what they find there."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pystorm
import pytest
from uv import find_uv_bin

import jars
from probes import BatchingBolt, Bolt, Holder, Relay, ReliableSpout, Spout
from tools import require
from topologies import bolt, spout
from waiting import until
from web import Web

SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
WIRE = {"topology.multilang.native": False}


def paths(topology, component):
    return re.findall(r"Takes the (\w+) path, because (.*)", topology.log(component))


def script(part, name, before="", python=sys.executable):
    """Run the part with some code ahead of its own. Return the file for that."""
    source, part.code = before + "\n" + part.script(), (str(python), f"{name}.py")
    return {f"{name}.py": source}


def test_whatever_is_in_doubt_stays_on_the_wire_and_says_why(submit):
    class Reads(Bolt):
        def read_tuple(self):
            return super().read_tuple()

    class Loops(Bolt):
        def run(self):
            self._setup_component(*(handshake := self.read_handshake()))
            self.initialize(*handshake)
            while True:
                self._run()

    class Late(Bolt):
        def setup(self):
            send = self.send_message
            self.send_message = lambda message: send(message)

    class Forks(Bolt):
        def process(self, tup):
            if not (pid := os.fork()):
                self.emit([tup.values.value])
                os._exit(0)
            os.waitpid(pid, 0)
            super().process(tup)

    class Overrides(Relay):
        def emit(self, tup, **options):
            return super().emit([tup[0] + 100], **options)

    parts = {name: bolt() for name in ("patched", "edited", "piped", "green")}
    patch = "import pystorm; ack = pystorm.Bolt.ack; pystorm.Bolt.ack = lambda *a: ack(*a)"
    library = Path(pystorm.__file__).parent
    files = {
        f"copy/pystorm/{each.relative_to(library)}": each.read_text() + "\nEDITED = True\n"
        for each in library.rglob("*.py")
    }
    files |= script(parts["patched"], "patched", patch)
    files |= script(parts["edited"], "edited", "import sys; sys.path.insert(0, 'copy')")
    files |= script(parts["green"], "green", "import sys; sys.modules['gevent.monkey'] = sys")
    files |= script(parts["piped"], "piped") | {"piped.sh": f"{sys.executable} piped.py | cat"}
    parts["piped"].code = "sh", "piped.sh"
    parts |= {"reads": bolt(Reads), "loops": bolt(Loops), "late": bolt(Late), "forks": bolt(Forks)}
    parts |= {"off": bolt(conf=WIRE), "overrides": bolt(Overrides)}
    sink = bolt(inputs={"forks": "all", "overrides": "all"})
    topology = submit(
        {"test.count": 3}, files=files, spout=spout(ReliableSpout), sink=sink, **parts
    )
    assert sorted(topology.acked(3)) == [0, 1, 2]
    assert set(topology.notes("sink", "got")) == {0, 1, 2, 100, 101, 102}
    for name in "spout", "overrides", "sink":
        assert paths(topology, name) == [("native", "it runs on pystorm 3.1.4")]
    for name, cause in {
        "patched": "it replaces the library's `ack`",
        "edited": "copy/pystorm is not a release that Squall knows",
        "piped": "it is not on pystorm or storm.py",
        "green": "it uses gevent",
        "reads": "it replaces the library's `read_tuple`",
        "loops": "it does not use the library's own `run`",
        "off": "topology.multilang.native is false",
        "late": "it replaces the library's `send_message`",
        "forks": "a process that it forked emits",
    }.items():
        *before, (path, reason) = paths(topology, name)
        assert path == "wire" and cause in reason
        assert len(before) == (name in ("late", "forks"))
        assert set(topology.notes(name, "got")) == {0, 1, 2}
        assert topology.errors(name) == []


class Looks(Bolt):
    def process(self, tup):
        import importlib.util
        import shlex
        import threading

        shown = "import os, sys, json; print(json.dumps([sys.path, os.environ.get('PYTHONPATH')]))"
        child = subprocess.run([sys.executable, "-c", shown], capture_output=True, check=True)
        ours = "squall", "orjson", "msgspec", "fastrlock"
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            time.sleep(60)
        except ZeroDivisionError:
            print("interrupted", file=sys.stderr)
        seen = {
            "subprocess": json.loads(child.stdout),
            "path": sys.path,
            "variables": sorted(os.environ),
            "PYTHONPATH": os.environ.get("PYTHONPATH"),
            "customized": getattr(sys.modules.get("sitecustomize"), "MARK", None),
            "found": [bool(importlib.util.find_spec(each)) for each in ours],
            "own": [shlex.MARK, __import__("msgspec").MARK],
            "hooks": [getattr(each, "__name__", type(each).__name__) for each in sys.meta_path],
            "threads": threading.active_count(),
            "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        }
        self.note("saw", seen)


def check_what_a_component_sees(submit, python, libraries=""):
    native, wire = bolt(Looks), bolt(Looks, conf=WIRE)
    files = script(native, "looks", python=python)
    script(wire, "looks", python=python)
    files |= {f"{name}.py": "MARK = 'own'" for name in ("site/sitecustomize", "msgspec", "shlex")}
    conf = {"topology.environment": {"PYTHONPATH": f"site:{libraries}".rstrip(":")}}
    topology = submit(conf, files=files, spout=spout(), native=native, wire=wire)
    assert topology.acked(1) == [0]
    assert paths(topology, "native") == [("native", "it runs on pystorm 3.1.4")]
    [seen] = topology.notes("native", "saw")
    assert [seen] == topology.notes("wire", "saw")
    assert seen["customized"] == "own" and seen["own"] == ["own", "own"]
    assert seen["found"] == [False, False, True, False]


def test_a_virtualenv_without_squall_is_native_and_shows_no_sign_of_it(submit, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    for name in "pystorm", "simplejson", "six.py":
        (packages / name).symlink_to(SITE_PACKAGES / name)
    check_what_a_component_sees(submit, tmp_path / "env/bin/python")


def other_python(version):
    """A Python from conda-forge, with pystorm and without Squall."""
    require("micromamba")
    create = "micromamba", "create", "--yes", "--quiet", "--channel=conda-forge", "--prefix=./env"
    python = jars.peers.installed("python", version, lambda _: [*create, f"python={version}"])
    python /= "env/bin/python"
    install = find_uv_bin(), "pip", "install", "--python", python, "--target=.", "pystorm==3.1.4"
    return python, jars.peers.installed("pystorm", version, lambda _: install)


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14"])
def test_a_python_other_than_the_workers_is_native_too(submit, version):
    check_what_a_component_sees(submit, *other_python(version))


@pytest.mark.heavy
def test_an_older_python_stays_on_the_wire(submit):
    python, libraries = other_python("3.9")
    part = bolt(conf={"topology.environment": {"PYTHONPATH": str(libraries)}})
    topology = submit(files=script(part, "old", python=python), spout=spout(), old=part)
    assert topology.acked(1) == [0]
    [(path, reason)] = paths(topology, "old")
    assert path == "wire" and "Python 3.11 or later" in reason
    assert "stderr" not in topology.log("old")


def test_a_bolt_that_acks_and_then_crashes_is_not_given_that_tuple_for_ever(submit):
    class LastWords(Holder):
        def process(self, tup):
            self.log(f"last words {tup.values.value}")
            self.ack(tup)
            os.kill(os.getpid(), signal.SIGKILL)

    class Persistent(ReliableSpout):
        max_fails = 1000

    topology = submit(spout=spout(Persistent), last=bolt(LastWords))
    assert topology.acked(1) == [0] and len(topology.failed()) <= 1
    until(lambda: topology.log("last").count("last words 0") == len(topology.failed()) + 1)


def test_signals_whose_handlers_raise_cost_no_other_tuple(submit):
    class Interrupted(Bolt):
        """Its timer raises at random points of the emits, all of which it then repeats."""

        is_armed = False

        def setup(self):
            signal.signal(signal.SIGALRM, self.on_alarm)
            signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)

        def on_alarm(self, *_):
            if self.is_armed:
                self.is_armed = False
                raise TimeoutError

        def process(self, tup):
            for part in range(200):
                while True:
                    try:
                        self.is_armed = True
                        self.emit([tup.values.value * 200 + part])
                        self.is_armed = False
                        break
                    except TimeoutError:
                        self.note("interrupted")

    sink = bolt(inputs={"alarmed": "all"})
    topology = submit({"test.count": 200}, spout=spout(), alarmed=bolt(Interrupted), sink=sink)
    assert sorted(topology.acked(200)) == list(range(200))
    assert set(topology.notes("sink", "got")) == set(range(40_000))
    assert topology.notes("alarmed", "interrupted") and paths(topology, "alarmed")[0][0] == "native"


@pytest.mark.parametrize("library", ["pystorm", "squall"])
def test_a_spout_whose_acks_are_slow_is_not_taken_for_hung(submit, library):
    class Commits(Spout):
        def ack(self, tup_id):
            time.sleep(0.02)
            super().ack(tup_id)

    class AllAtOnce(Holder):
        held = []

        def process(self, tup):
            self.held.append(tup)
            for each in self.held if len(self.held) == 250 else ():
                self.ack(each)

    submit.library = library
    conf = {"test.count": 250, "topology.max.spout.pending": 250}
    impatient = spout(Commits, conf={"topology.subprocess.timeout.secs": 2})
    topology = submit(conf, spout=impatient, sink=bolt(AllAtOnce))
    until(lambda: len(topology.acked()) == 250 or len(topology.notes("spout", "start")) > 1, 60)
    assert topology.errors("spout") == [] and len(topology.notes("spout", "start")) == 1


def test_nan_arrives_and_on_the_wire_fails_alone(submit):
    class Numbers(Spout):
        def send(self, value):
            odd = {20: "nan", 40: "-inf", 60: "nan"}.get(value)
            self.emit([[value, "NaN" if odd is None else float(odd)]], tup_id=value)

    class Shows(Bolt):
        def process(self, tup):
            self.note("got", repr(tup.values.value))

    parts = {"wire": bolt(Shows, conf=WIRE), "survives": bolt(Shows, conf=WIRE)}
    lenient = "import pystorm; pystorm.Bolt.exit_on_exception = False"
    files = script(parts["survives"], "survives", lenient)
    parts |= {"relay": bolt(Relay), "native": bolt(Shows, {"relay": "all"})}
    topology = submit({"test.count": 100}, files=files, spout=spout(Numbers), **parts)
    finite = [each for each in range(100) if each not in (20, 40, 60)]
    assert (sorted(topology.acked(97)), sorted(topology.failed(3))) == (finite, [20, 40, 60])
    got = topology.notes("native", "got", 100)
    assert [got[20], got[40], got[60]] == ["[20, nan]", "[40, -inf]", "[60, nan]"]
    for name, starts in ("wire", 2), ("survives", 1):
        assert topology.notes(name, "got") == [f"[{each}, 'NaN']" for each in finite]
        assert "[[40,-Infinity]]" in topology.error(name, "[40,")
        assert "JSON parser cannot read" in topology.error(name, "[[20,NaN]]")
        assert len(topology.notes(name, "start")) == starts


def test_rest_gives_each_tasks_path(submit, cluster):
    topology = submit(spout=spout(), wire=bolt(conf=WIRE, par=2))

    def shown(component):
        return Web(cluster).api(f"topology/{topology.id}/component/{component}")["taskPaths"]

    until(lambda: len(shown("wire")) == 2 and shown("spout"))
    assert shown("spout") == [{"task": 1, "path": "native", "reason": "it runs on pystorm 3.1.4"}]
    off = {"path": "wire", "reason": "topology.multilang.native is false"}
    assert shown("wire") == [{"task": 2} | off, {"task": 3} | off]


@pytest.mark.parametrize("is_native", [True, pytest.param(False, marks=pytest.mark.heavy)])
def test_with_checkpoints_a_failed_attempt_leaves_no_emit(submit, cluster, is_native):
    class Flaky(Bolt):
        def process(self, tup):
            number = tup.values.value
            self.emit([number])
            self.emit([[number]], need_task_ids=True)
            if number % 50 == 5 and self.first_time(f"slow{number}"):
                time.sleep(0.05)  # so that a flush comes between the emits and the failure
            if number == 100 or (number == 55 and self.first_time("raise")):
                raise ValueError(f"cannot bear {number}")
            if number == 105 and self.first_time("fail"):
                self.fail(tup)
            if number == 155 and self.first_time("exit"):
                os._exit(1)
            if number == 205 and self.first_time("kill"):
                os.kill(os.getpid(), signal.SIGKILL)

    class Batches(BatchingBolt):
        exit_on_exception = False

        def process_batch(self, key, tups):
            for tup in tups:
                self.emit([str(tup.values.value)])
            if any(tup.values.value == 77 for tup in tups) and self.first_time():
                raise ValueError("the database is down")

    submit.is_native = is_native
    topology = submit(
        {"topology.checkpoints": True, "test.count": 300},
        spout=spout(),
        flaky=bolt(Flaky),
        batches=bolt(Batches, conf={"topology.tick.tuple.freq.secs": 0.1}),
        sink=bolt(inputs={"flaky": "shuffle", "batches": "shuffle"}, par=2),
    )
    assert sorted(topology.acked(300)) == list(range(300)) and not topology.failed()
    passed = [each for each in range(300) if each != 100]
    expected = [*passed, *([each] for each in passed), *map(str, range(300))]
    until(
        lambda: "cannot bear 100" in cluster.squall("dead-letters", topology.name, "--json").stdout
    )
    topology.notes("sink", "got", len(expected))
    topology.drain()
    assert sorted(topology.notes("sink", "got"), key=repr) == sorted(expected, key=repr)
    assert {path for path, _ in paths(topology, "flaky")} == {"native" if is_native else "wire"}
