"""Chooses between Squall's reader of Flux files and Storm's own Flux.

Squall's reader comes first, so a file that needs no Java runs the same way on every host. Any other
file is read by the Flux that is in the topology's jar, as it is on Storm.
"""

import logging
from collections.abc import Callable
from pathlib import Path

from squall.cluster.host.java.jvm import JavaError
from squall.cluster.host.java.storm_jars import find_storm
from squall.projects.flux.reader import Definition, read_flux
from squall.projects.java.client import Main, wanted_version
from squall.projects.java.recording import record
from squall.stream.errors import InvalidTopologyError

FLUX = "org.apache.storm.flux.Flux"

log = logging.getLogger(__name__)


def unless_flux_is_needed(read: Callable[[], Definition], flux: Main) -> Definition | None:
    """What Squall's reader gives, or None if it cannot read the file and Storm's Flux can try."""
    try:
        return read()
    except InvalidTopologyError as error:
        if not flux.is_in_jars:
            raise InvalidTopologyError(
                f"{error}\nStorm's Flux could try the file, but {flux.jar} does not hold {FLUX}."
            ) from None
        try:
            find_storm(wanted_version())
        except JavaError as missing:
            raise InvalidTopologyError(f"{error}\n{missing}") from None
        log.info("Running the Flux in %s, because: %s", flux.jar, error)
        return None


def filter_options(filter_file: Path | None, env_filter: bool) -> list[str]:
    properties = ["--filter", str(filter_file)] if filter_file else []
    return [*properties, "--env-filter"] if env_filter else properties


def read_with_jar(file: Path, jar: Path, filter_file: Path | None, env_filter: bool) -> Definition:
    """A project's Flux file, whose Java classes are in `jar`."""
    filters = filter_options(filter_file, env_filter)
    arguments = ["--no-splash", "--no-detail", *filters, str(file.absolute())]
    flux = Main(jar, FLUX, arguments, conf_folder=file.parent)
    if definition := unless_flux_is_needed(lambda: read_flux(file, filter_file, env_filter), flux):
        return definition
    [found] = record(flux, {}, {})
    return found.as_definition()
