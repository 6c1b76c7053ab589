"""The Dockerfile's image and its containers, made with namespaces in place of an engine.

This machine's own files and Debian's Python stand in for the base image. Each stage's RUN lines
write to an overlay on top of them. A container sees those layers read-only, and has its own
processes, network, /tmp and volume.
"""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from string import Template

import psutil
from pathspec import PathSpec

from jars import ROOT
from waiting import until

_LAYERED = "etc", "opt", "usr", "var"
_BASE_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def _copy_context(target):
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    ignored = PathSpec.from_lines("gitignore", [f"/{each}" for each in lines if each[0] != "#"])

    def left_out(folder, names):
        start = os.path.relpath(folder, ROOT)
        return [each for each in names if ignored.match_file(os.path.normpath(f"{start}/{each}"))]

    shutil.copytree(ROOT, target, symlinks=True, ignore=left_out, dirs_exist_ok=True)


class Image:
    def __init__(self, folder):
        stages = {}
        for line in (ROOT / "Dockerfile").read_text().splitlines():
            word, _, rest = line.partition(" ")
            if word == "FROM":
                self.layer = stages[rest.split()[-1]] = folder / f"stage-{len(stages)}"
                self.environment, arguments, self.workdir = {"PATH": _BASE_PATH}, {}, "/"
            elif word in ("ARG", "ENV"):
                name, value = Template(rest).substitute(self.environment).split("=", 1)
                (arguments if word == "ARG" else self.environment)[name] = value
            elif word == "WORKDIR":
                self.workdir = rest
            elif line == "COPY . .":
                _copy_context(self.layer / self.workdir[1:])
            elif word == "COPY":
                stage, source, target = rest.removeprefix("--from=").split()
                (self.layer / target[1:]).parent.mkdir(parents=True, exist_ok=True)
                (stages[stage] / source[1:]).rename(self.layer / target[1:])
            elif word == "RUN":
                self._run(rest, self.environment | arguments)
            elif word in ("USER", "VOLUME"):
                setattr(self, word.lower(), rest)
            elif word == "ENTRYPOINT":
                self.entrypoint = json.loads(rest)
            else:
                assert word in ("", "#", "CMD"), f"Teach this test the line {line}"

    def _run(self, command, environment):
        # An engine gives a build its host's resolver too.
        script = [f"mkdir -p {self.layer}/etc", f"cp /etc/hosts /etc/resolv.conf {self.layer}/etc"]
        for name in _LAYERED:
            upper, work = self.layer / name, self.layer / f"work-{name}"
            layers = f"lowerdir=/{name},upperdir={upper},workdir={work}"
            script += [f"mkdir -p {upper} {work}", f"mount -t overlay none -o {layers} /{name}"]
        script += [f"cd {self.workdir}", command]
        shell = ["unshare", "--mount", "sh", "-ec", "\n".join(script)]
        subprocess.run(shell, env=os.environ | environment, check=True)


class Container(ExitStack):
    def __init__(self, image, folder, host, arguments, environment, files):
        """`files` is a further layer, with the likes of etc/hosts."""
        super().__init__()
        self._image, self._environment = image, image.environment | environment
        (volume := folder / "volume").mkdir(parents=True)
        shutil.chown(volume, *map(int, image.user.split(":")))
        script = []
        for name in _LAYERED:
            layers = [each / name for each in (files, image.layer) if (each / name).exists()]
            lower = ":".join(map(str, [*layers, f"/{name}"]))
            script.append(f"mount -t overlay none -o lowerdir={lower} /{name}")
        script += [
            f"mount --bind {volume} {image.volume}",
            "mount -t tmpfs none /tmp",
            "mount -o remount,bind,ro /",
            f"exec {shlex.join(self._as_user([*image.entrypoint, *arguments]))}",
        ]
        isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self.log = folder / "log"
        with host.entered(), self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*isolated, "sh", "-ec", "\n".join(script)], stdout=log, stderr=log
            )
        self.callback(lambda: print(self.log.read_text()))
        self.enter_context(self.process)
        self.callback(self.process.kill)
        (self.first,) = until(psutil.Process(self.process.pid).children)
        until(lambda: self.first.name() == image.entrypoint[0])

    def _as_user(self, command):
        user, group = self._image.user.split(":")
        variables = [f"{name}={value}" for name, value in self._environment.items()]
        return [
            *("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"),
            *("--no-new-privs", "--bounding-set=-all"),
            *("env", "-i", f"--chdir={self._image.workdir}", *variables, *command),
        ]

    def run(self, *command, **options):
        """As `docker exec` does."""
        enter = ["nsenter", f"--target={self.first.pid}", "--mount", "--pid", "--net"]
        command = [*enter, *self._as_user(command)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
