"""Builds the command that runs a Java main class on Storm's client jars, as `storm jar` does.

Storm's client gets Squall's conf as its storm.yaml, in a private file, because it may hold
passwords. The `-c` options go in `storm.options`, from where StormSubmitter copies them into the
topology's conf.
"""

import json
import os
import shlex
import subprocess
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote_plus

from squall.cluster.host.archive import UNREADABLE
from squall.cluster.host.java.compiler import compiled
from squall.cluster.host.java.storm_jars import Storm, find_client, find_storm, numbers
from squall.cluster.host.processes import start_tethered
from squall.cluster.platform import path_of, private_file
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.projects.yaml_file import read_mapping
from squall.stream.errors import SquallError

SOURCES = Path(__file__).parent
_QUICK_START = "-XX:TieredStopAtLevel=1"  # a client rarely runs long enough to need more
ADDRESS_KEYS = {"nimbus.seeds", "nimbus.host", "nimbus.thrift.port", "nimbus.thrift.tls.port"}


@dataclass(frozen=True)
class Main:
    """A main class, with its arguments and the jars that it needs."""

    jar: Path  # the one that is uploaded as the topology's code
    name: str
    arguments: Sequence[str] = ()
    jars: Sequence[Path] = ()
    artifacts: Mapping[str, Path] = field(default_factory=dict)  # by their Maven coordinates
    conf_folder: Path | None = None  # on the class path, for the other files beside storm.yaml
    jvm_options: Sequence[str] = ()
    server_class_path: bool = False

    @property
    def all_jars(self) -> list[Path]:
        return [self.jar, *self.jars, *self.artifacts.values()]

    def __post_init__(self) -> None:
        for each in self.all_jars:  # the JVM would pass over a missing or damaged one in silence
            _entries(each)

    @property
    def is_in_jars(self) -> bool:
        entry = f"{self.name.replace('.', '/')}.class"
        return any(entry in _entries(each) for each in self.all_jars)


def _entries(jar: Path) -> list[str]:
    try:
        with zipfile.ZipFile(jar) as archive:
            return archive.namelist()
    except UNREADABLE as error:
        raise SquallError(f"{jar} is not a readable jar or zip: {error}") from None


class Command(NamedTuple):
    argv: list[str]
    conf_descriptor: int  # which the process must inherit


def wanted_version() -> str | None:
    return os.environ.get("SQUALL_STORM_VERSION") or None


@contextmanager
def client_command(main: Main, conf: Conf, overrides: Conf) -> Iterator[Command]:
    """The main class as a client of the cluster in `conf`, unless its own code names another."""
    with _command(find_client(wanted_version()), main, conf, overrides, [], []) as command:
        yield command


@contextmanager
def redirected_command(
    main: Main, conf: Conf, overrides: Conf, stay_secs: float
) -> Iterator[Command]:
    """The same, but it can reach no other Nimbus, and exits `stay_secs` after its main method."""
    storm = find_storm(wanted_version())
    launcher = ["squall.Redirected", str(round(stay_secs * 1000))]
    classes = [str(compiled(SOURCES, storm))]
    with _command(storm, main, conf, overrides, classes, launcher) as command:
        yield command


@contextmanager
def running_tethered(command: Command, output: IO[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run the command until the block ends, or this process does."""
    # It has a process group of its own, so reading from a terminal would suspend it.
    stdin = subprocess.DEVNULL if os.isatty(0) else None
    process, lifeline = start_tethered(
        command.argv, [command.conf_descriptor], stdin=stdin, stdout=output
    )
    try:
        yield process
    finally:
        os.close(lifeline)
        process.kill()
        process.wait()


@contextmanager
def _command(
    storm: Storm, main: Main, conf: Conf, overrides: Conf, classes: list[str], launcher: list[str]
) -> Iterator[Command]:
    settings = parse(ClusterSettings, conf)
    address = _address(settings, storm.version)
    takes_file = numbers(storm.version) >= (1,)  # older ones look only on the class path
    is_option = not takes_file or ADDRESS_KEYS & overrides.keys()
    options = _without_address(overrides) | (address if is_option else {})
    own = [main.jar, *filter(None, [main.conf_folder]), *main.all_jars[1:]]
    class_path = storm.server_class_path if main.server_class_path else storm.class_path
    with private_file() as file:
        text = json.dumps(_without_address(conf) | _tls(settings) | address)  # JSON is YAML
        file.write(text.encode())
        file.flush()
        properties = {
            "storm.conf.file": path_of(file) if takes_file else "",
            "storm.options": ",".join(
                quote_plus(f"{k}={json.dumps(v)}") for k, v in options.items()
            ),
            "storm.home": storm.home,
            "storm.jar": main.jar,
            "storm.dependency.jars": ",".join(map(str, main.jars)),
            "storm.dependency.artifacts": json.dumps(dict(main.artifacts), default=str),
        }
        argv = [
            *(storm.jvm.command, _QUICK_START, *main.jvm_options),
            *shlex.split(os.environ.get("STORM_JAR_JVM_OPTS", "")),
            *(f"-D{key}={value}" for key, value in properties.items()),
            *("-cp", os.pathsep.join([*class_path, *map(str, own), *classes])),
            *(*launcher, main.name, *main.arguments),
        ]
        yield Command(argv, file.fileno())


def _without_address(conf: Conf) -> Conf:
    return {key: value for key, value in conf.items() if key not in ADDRESS_KEYS}


def _address(settings: ClusterSettings, version: str) -> Conf:
    """Storm has one port for all seeds, so seeds on another port than the first are left out."""
    if not settings.seeds:
        raise SquallError("nimbus.seeds names no host")
    port = settings.seeds[0][1]
    hosts = [host for host, own_port in settings.seeds if own_port == port]
    where: Conf = {"nimbus.seeds": hosts} if numbers(version) >= (1,) else {"nimbus.host": hosts[0]}
    tls = {"nimbus.thrift.tls.port": port} if settings.tls_path else {}
    return where | {"nimbus.thrift.port": port} | tls


def _tls(settings: ClusterSettings) -> Conf:
    """Storm's keys for the key stores that `squall certs --client` has put in the folder."""
    if not (folder := settings.tls_path):
        return {}
    if not (folder / "storm.yaml").is_file():
        raise SquallError(
            f"{folder} has no key stores for Java. Set squall.tls.dir to a folder that "
            "`squall certs --client` has made."
        )
    paths = {
        f"nimbus.thrift.tls.client.{kind}.path": str(folder / f"{kind}.p12")
        for kind in ("keystore", "truststore")
    }
    return read_mapping(folder / "storm.yaml") | paths
