"""Builds topologies from classes defined in tests, and submits them as streamparse does."""

import inspect
import io
import json
import sys
import textwrap
import uuid
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from streamparse.thrift import storm_thrift as thrift

import probes
from waiting import until

_PRELUDE = "import json, os, signal, subprocess, sys, threading, time\nfrom probes import *\n"


def grouping(kind):
    """A Thrift member's name, or a list of fields."""
    if isinstance(kind, list):
        return thrift.Grouping(fields=kind)
    return thrift.Grouping(**{kind: thrift.NullStruct()})


class Stock:
    def __init__(self, class_name, *arguments):
        words = [thrift.JavaObjectArg(string_arg=each) for each in arguments]
        self.code = thrift.ComponentObject(java_object=thrift.JavaObject(class_name, words))


@dataclass
class Part:
    """`code` is a class, `Stock` or command. `inputs` is by source, or (source, stream)."""

    code: object
    inputs: dict | None = None
    streams: dict = field(default_factory=lambda: {"default": ["value"]})
    par: int | None = 1
    conf: dict = field(default_factory=dict)

    def script(self):
        source = textwrap.dedent(inspect.getsource(self.code))
        own = "" if self.code.__module__ == "probes" else source
        return f"{_PRELUDE}{own}\n{self.code.__name__}().run()\n"

    def to_thrift(self, name):
        command = (sys.executable, f"run_{name}.py") if inspect.isclass(self.code) else self.code
        if isinstance(command, Stock):
            code = command.code
        else:
            code = thrift.ComponentObject(shell=thrift.ShellComponent(*command))
        inputs = {
            thrift.GlobalStreamId(*(key if isinstance(key, tuple) else (key, "default"))): grouping(
                kind
            )
            for key, kind in (self.inputs or {}).items()
        }
        streams = {key: thrift.StreamInfo(fields, False) for key, fields in self.streams.items()}
        common = thrift.ComponentCommon(inputs, streams, self.par, json.dumps(self.conf))
        return (thrift.SpoutSpec if self.inputs is None else thrift.Bolt)(code, common)


def spout(code=probes.Spout, **options):
    return Part(code, **options)


def bolt(code=probes.Bolt, inputs=None, **options):
    return Part(code, {"spout": "shuffle"} if inputs is None else inputs, **options)


def to_thrift(parts):
    specs = {name: part.to_thrift(name) for name, part in parts.items()}
    spouts = {name: spec for name, spec in specs.items() if parts[name].inputs is None}
    return thrift.StormTopology(spouts, {k: v for k, v in specs.items() if k not in spouts}, {})


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def jar(parts, files=(), library="pystorm"):
    source = Path(probes.__file__).read_text()
    files = dict(
        files, **{"probes.py": source.replace("import pystorm", f"import {library} as pystorm")}
    )
    files |= {f"run_{k}.py": v.script() for k, v in parts.items() if inspect.isclass(v.code)}
    return zipped({f"resources/{name}": content for name, content in files.items()})


def upload(nimbus, data):
    location = nimbus.beginFileUpload()
    for start in range(0, len(data), 307_200):
        nimbus.uploadChunk(location, data[start : start + 307_200])
    nimbus.finishFileUpload(location)
    return location


class Submitter:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self._folder = folder
        self._submitted = []
        self.library = "pystorm"  # or "squall" or "squall-plain", which run the same classes
        self.is_native = True  # whether pystorm may take the native path

    def __call__(self, conf=(), *, name=None, active=True, files=(), **parts):
        name = name or f"t{uuid.uuid4().hex[:8]}"
        folder = self._folder / f"notes-{len(self._submitted)}"
        folder.mkdir(exist_ok=True)
        if self.library.endswith("-plain"):
            conf = {"topology.environment": {"SQUALL_DIALECT": ""}, **dict(conf)}
        if not self.is_native:
            conf = {"topology.multilang.native": False, **dict(conf)}
        status = thrift.TopologyInitialStatus
        with self.cluster.client() as nimbus:
            nimbus.submitTopologyWithOpts(
                name,
                upload(nimbus, jar(parts, files, self.library.removesuffix("-plain"))),
                json.dumps({"test.folder": str(folder), **dict(conf)}),
                to_thrift(parts),
                thrift.SubmitOptions(status.ACTIVE if active else status.INACTIVE),
            )
        self._submitted.append(Running(self.cluster, name, folder))
        return self._submitted[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for topology in self._submitted:
            print(topology.log()[-20_000:])
            if self.cluster.summary(topology.name):
                topology.kill(0)
            assert "The worker has crashed" not in topology.log()


class Running:
    def __init__(self, cluster, name, folder):
        self.cluster = cluster
        self.name = name
        self.id = cluster.summary(name).id
        self.folder = folder

    def by_task(self, component, event):
        found = {}
        for path in sorted(self.folder.glob("*.notes")):
            for line in path.read_text().split("\n")[:-1]:
                source, task, kind, value = json.loads(line)
                if (source, kind) == (component, event):
                    found.setdefault(task, []).append(value)
        return found

    def notes(self, component, event, at_least=0):
        """The values noted, once there are `at_least` that many."""

        def read():
            return [value for each in self.by_task(component, event).values() for value in each]

        return until(lambda: len(values := read()) >= at_least and [values], 60)[0]

    def acked(self, at_least=0):
        return self.notes("spout", "ack", at_least)

    def failed(self, at_least=0):
        return self.notes("spout", "fail", at_least)

    def open(self, gate):
        (self.folder / f"{gate}.gate").touch()

    def worker_of(self, component):
        return psutil.Process(self.notes(component, "start", 1)[-1]).parent()

    def info(self):
        return self.cluster.call("getTopologyInfo", self.id)

    def errors(self, component):
        return [each.error for each in self.info().errors[component]]

    def error(self, component, text):
        """Wait for an error that holds `text`."""
        return until(lambda: next((each for each in self.errors(component) if text in each), None))

    def total(self, component, metric):
        """The all-time sum of a counter, without ticks."""
        total = 0
        for executor in self.info().executors:
            if executor.component_id == component:
                stats = executor.stats
                specific = stats.specific.spout or stats.specific.bolt
                table = getattr(stats if hasattr(stats, metric) else specific, metric)[":all-time"]
                total += sum(n for key, n in table.items() if "__tick" not in str(key))
        return total

    def log(self, component=""):
        folders = Path(self.cluster.conf["storm.local.dir"]).glob("logs/workers-artifacts/*")
        own = [each for each in folders if each.name.endswith(self.id.removeprefix(self.name))]
        paths = [path for each in own for path in sorted(each.glob(f"*/{component}*.log"))]
        return "".join(path.read_text(errors="replace") for path in paths)

    def kill(self, wait=None):
        self.cluster.call("killTopologyWithOpts", self.name, thrift.KillOptions(wait))

    def until_removed(self):
        until(lambda: self.cluster.summary(self.name) is None, 60)

    def drain(self):
        """Kill with a wait far longer than any test, so that only a real drain ends it."""
        self.kill(3600)
        self.until_removed()

    def keeps_flowing(self, spout="spout"):
        self.notes(spout, "ack", len(self.notes(spout, "ack")) + 200)

    def lost_nothing(self, spout="spout", sink="sink"):
        """End a run of `Numbers`: each must have been acked, and only if the sink had it."""
        self.open("end")
        until(lambda: set(self.notes(spout, "ack")) == set(self.notes(spout, "emit")), 60)
        acked = set(self.notes(spout, "ack"))
        assert acked and acked <= set(self.notes(sink, "got")) <= set(self.notes(spout, "emit"))

    def places(self):
        """Each task's host and port."""
        return {
            task: (each.host, each.port)
            for each in self.info().executors
            for task in range(each.executor_info.task_start, each.executor_info.task_end + 1)
        }

    def settled(self, workers):
        until(
            lambda: (
                (s := self.cluster.summary(self.name)).num_workers == workers
                and s.status == "ACTIVE"
            ),
            60,
        )
