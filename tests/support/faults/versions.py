"""What a submit or an update sends, and the versions of the topology that has no checkpoints."""

import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from squall.cluster.host.java.compiler import compiled
from squall.cluster.host.java.storm_jars import find_storm
from topologies import Stock, bolt, spout, to_thrift

RATE = 100  # numbers a second
_TASKS = 2  # of each component
_LIBRARIES = "pystorm", "squall", "Java"
_SOURCE = Path(__file__).with_name("components.py").read_text()


class Version(NamedTuple):
    topology: object  # as Thrift has it
    files: dict[str, str]
    conf: dict[str, object]
    children: dict[str, str]  # the last word of each component's command; Java ones have none
    workers: int


@cache
def java_classes():
    """The class files of Components.java, by name."""
    folder = compiled(Path(__file__).parent, find_storm(None))
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def java_object(component):
    return Stock(f"Components${component.title()}")


def _of_libraries(parts, libraries, conf, workers):
    children, files = {}, {}
    for (name, part), library in zip(parts.items(), libraries, strict=True):
        if library == "Java":
            part.code = java_object(name)
        else:
            script = children[name] = part.code[1]
            files[script] = f"import {library} as library\n{_SOURCE}\n{name.title()}().run()\n"
    return Version(to_thrift(parts), files, conf, children, workers)


def idle_version(number, _):
    parts = {"idle": spout((sys.executable, f"idle-{number}.py"))}
    return _of_libraries(parts, ["pystorm"], {}, workers=1)


class Numbers:
    def __init__(self, notes):
        self._notes = notes
        self._began_at = time.time()

    @property
    def offered(self):
        return int((time.time() - self._began_at) * RATE)

    def version(self, number, random):
        """Each has its own scripts' names, and its own mix of libraries, with Java among them."""

        def part(make, name, *inputs, fields):
            command = sys.executable, f"{name}-{number}.py"
            return make(command, *inputs, streams={"default": fields}, par=_TASKS)

        parts = {
            "numbers": part(spout, "numbers", fields=["number", "attempt"]),
            "split": part(bolt, "split", {"numbers": "shuffle"}, fields=["number", "attempt", "h"]),
            "sink": part(bolt, "sink", {"split": ["number", "h"]}, fields=[]),
        }
        parts["sink"].conf = {"topology.tick.tuple.freq.secs": 0.25}
        conf = {
            "test.folder": str(self._notes),
            "test.began.at": self._began_at,
            "test.rate": RATE,
            "topology.message.timeout.secs": 3600,  # so that a tree that Squall forgets is lost
            "topology.max.spout.pending": 300,
        }
        libraries = ["Java", *random.choices(_LIBRARIES, k=len(parts) - 1)]
        random.shuffle(libraries)
        return _of_libraries(parts, libraries, conf, workers=3)
