"""Chooses between Squall's reader of Flux files and Storm's own Flux.

Squall's reader comes first, so a file that needs no Java runs the same way on every host. Any other
file is read by the Flux that is in the topology's jar, as it is on Storm.
"""

import logging
from collections.abc import Callable

from squall.cluster.host.java.jvm import JavaError
from squall.cluster.host.java.storm_jars import find_storm
from squall.projects.flux.reader import Definition
from squall.projects.java.client import Main, wanted_version
from squall.stream.errors import InvalidTopologyError

FLUX = "org.apache.storm.flux.Flux"

log = logging.getLogger(__name__)


def unless_flux_is_needed(read: Callable[[], Definition], flux: Main) -> Definition | None:
    """What Squall's reader gives, or None if it cannot read the file and Storm's Flux can try."""
    try:
        return read()
    except InvalidTopologyError as error:
        if not flux.is_in_jars:
            raise
        try:
            find_storm(wanted_version())
        except JavaError as missing:
            raise InvalidTopologyError(f"{error}\n{missing}") from None
        log.info("%s\nSo the Flux in the jar reads the file.", error)
        return None
