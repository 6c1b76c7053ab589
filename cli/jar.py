"""`squall jar`: what Flux's main class does, without the JVM."""

import argparse
import zipfile
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NoReturn

from squall.cli.app import nimbus_for
from squall.cli.changes import describe_guarantee
from squall.cli.config import Options
from squall.cli.run.runner import run_packaged
from squall.cli.submit import checked, submit
from squall.cli.terminal import say
from squall.cluster.host.archive import UNREADABLE
from squall.projects.flux.file import Filters
from squall.projects.flux.reader import Definition, read_flux_among
from squall.stream.errors import SquallError

FLUX = "org.apache.storm.flux.Flux"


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


def run_flux(
    options: Options, jar: Path, main: str, arguments: list[str], seconds: float | None = None
) -> None:
    """Submit or run a Flux file. With `seconds`, always run it on a private cluster."""
    if main != FLUX:
        raise SquallError(
            f"{main} needs a JVM; Squall implements only {FLUX}. Run it with Storm's own "
            "`storm jar`, with nimbus.seeds set to a Squall cluster."
        )
    flags = _parse(arguments)
    definition = checked(_read(jar, flags), flags.file, options.overrides)
    if not flags.no_detail:
        _describe(definition)
    if flags.dry_run:
        return
    if seconds is None and flags.local:
        seconds = flags.sleep / 1000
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
