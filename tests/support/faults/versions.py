"""What a submit or an update sends, and the versions of the topology that has no checkpoints."""

import sys
import time
from pathlib import Path
from typing import NamedTuple

from topologies import bolt, spout, to_thrift

RATE = 100  # numbers a second
_TASKS = 2  # of each component
_LIBRARIES = "pystorm", "squall"
_SOURCE = Path(__file__).with_name("components.py").read_text()


class Version(NamedTuple):
    topology: object  # as Thrift has it
    files: dict[str, str]
    conf: dict[str, object]
    children: dict[str, str]  # the last word of each component's command
    workers: int


def _of_scripts(parts, libraries, conf, workers):
    children = {name: part.code[1] for name, part in parts.items()}
    files = {
        script: f"import {library} as library\n{_SOURCE}\n{name.title()}().run()\n"
        for (name, script), library in zip(children.items(), libraries, strict=True)
    }
    return Version(to_thrift(parts), files, conf, children, workers)


def idle_version(number, _):
    parts = {"idle": spout((sys.executable, f"idle-{number}.py"))}
    return _of_scripts(parts, ["pystorm"], {}, workers=1)


class Numbers:
    def __init__(self, notes):
        self._notes = notes
        self._began_at = time.time()

    @property
    def offered(self):
        return int((time.time() - self._began_at) * RATE)

    def version(self, number, random):
        """Each has its own scripts' names, and its own mix of the two dialects."""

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
        return _of_scripts(parts, random.choices(_LIBRARIES, k=len(parts)), conf, workers=3)
