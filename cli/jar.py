"""`squall jar` and `squall local`, and main classes for `squall check` and `squall update`.

A main class runs in a JVM, on Storm's client jars. The exception is Flux, whose work Squall does
itself for any file that needs no Java.
"""

import argparse
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NoReturn

from squall.cli.app import nimbus_for
from squall.cli.config import Options
from squall.cli.progress import describe_guarantee
from squall.cli.run.java_main import run_main
from squall.cli.run.runner import run_packaged
from squall.cli.submit import checked, submit
from squall.cli.terminal import say
from squall.cluster.host.archive import UNREADABLE
from squall.projects.flux.file import Filters
from squall.projects.flux.reader import Definition, read_flux_among
from squall.projects.java.client import Main, client_command
from squall.projects.java.flux import FLUX, unless_flux_is_needed
from squall.projects.java.recording import Submission, record
from squall.stream.errors import SquallError
from squall.thrift.client import upload_blob
from squall.thrift.idl import storm


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SquallError(f"{message}\n{self.format_usage().strip()}")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(f"squall jar JAR {FLUX}", add_help=False)
    parser.add_argument("file")
    parser.add_argument("-s", "--sleep", metavar="MILLISECONDS", type=int, default=60_000)
    parser.add_argument("-f", "--filter", metavar="FILE")
    parser.add_argument("-z", "--zookeeper")
    switches = "l local, r remote, R resource, d dry-run, q no-detail, n no-splash, i inactive"
    for letter, name in map(str.split, [*switches.split(", "), "e env-filter"]):
        parser.add_argument(f"-{letter}", f"--{name}", action="store_true")
    return parser.parse_args(arguments)


def run_jar(options: Options, main: Main, seconds: float | None = None) -> None:
    """With `seconds`, run the main class against a private cluster, which stays that long."""
    if main.name == FLUX:
        flags = _parse(list(main.arguments))
        if seconds is None and flags.local:
            seconds = flags.sleep / 1000
        if definition := read_without_java(main):
            _run_flux(
                options,
                main.jar,
                checked(definition, flags.file, options.overrides),
                flags,
                seconds,
            )
            return
    if seconds is not None:
        run_main(main, options.for_private_cluster(), options.overrides, seconds)
        return
    with client_command(main, options.for_client(), options.overrides) as command:
        os.set_inheritable(command.conf_descriptor, True)
        os.execv(command.argv[0], command.argv)


def read_without_java(flux: Main) -> Definition | None:
    """The topology of Flux's command line, or None if that is left to the Flux in the jars."""
    flags = _parse(list(flux.arguments))
    return unless_flux_is_needed(lambda: _read(flux.jar, flags), flux)


def submissions_of(options: Options, main: Main) -> list[Submission]:
    """The topologies that the class would submit."""
    if main.name == FLUX and (definition := read_without_java(main)):
        definition = checked(definition, str(main.jar), options.overrides)
        return [Submission(definition.name, definition.conf, definition.as_thrift)]
    return record(main, options.for_client(), options.overrides)


@contextmanager
def uploaded_dependencies(nimbus: Any, main: Main, thrift_topology: Any) -> Iterator[None]:
    """Make blobs of the class's further jars for the block, and name them in its topology.

    Nimbus keeps the files of a topology that it has accepted, even when their blobs are gone.
    """
    thrift_topology.dependency_jars, thrift_topology.dependency_artifacts = [], []
    with ExitStack() as stack:
        for jar in main.all_jars[1:]:
            key = f"dep-{os.urandom(8).hex()}.jar"
            with jar.open("rb") as file:
                upload_blob(nimbus, nimbus.beginCreateBlob(key, storm.SettableBlobMeta([])), file)
            stack.callback(nimbus.deleteBlob, key)
            thrift_topology.dependency_jars.append(key)
        yield


def _run_flux(
    options: Options,
    jar: Path,
    definition: Definition,
    flags: argparse.Namespace,
    seconds: float | None,
) -> None:
    if not flags.no_detail:
        _describe(definition)
    if flags.dry_run:
        return
    with jar.open("rb") as archive:
        if seconds is not None:
            conf = options.for_private_cluster()
            run_packaged(definition, archive, conf, options.overrides, seconds)
            return
        with nimbus_for(options) as nimbus:
            summary = submit(nimbus, definition, archive, active=not flags.inactive)
    say("\n".join([f"Submitted {summary.name} as {summary.id}.", *describe_guarantee(summary)]))


def _read(jar: Path, flags: argparse.Namespace) -> Definition:
    try:
        with zipfile.ZipFile(jar) as archive:
            resources = zipfile.Path(archive)

            def find(name: str) -> Traversable:
                if not flags.resource:
                    return Path(name)
                if not (found := resources / name.lstrip("/")).is_file():
                    raise SquallError(f"{jar} holds no {name}")
                return found

            filters = Filters.of(find(flags.filter) if flags.filter else None, flags.env_filter)
            return read_flux_among(resources, find(flags.file), filters)
    except UNREADABLE as error:
        raise SquallError(f"{jar} is not a readable jar or zip: {error}") from None


def _describe(definition: Definition) -> None:
    say(f"Topology {definition.name}")
    for each in definition.topology.components:
        say(f"  {each} x{each.parallelism}: {' '.join(filter(None, [each.stock, *each.argv]))}")
        for source in each.inputs:
            grouping = " ".join([source.grouping, *source.fields])
            say(f"    from [{source.component}] on stream [{source.stream}], by {grouping}")
