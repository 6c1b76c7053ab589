"""Sends a Flux file's topology and code to Nimbus."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from squall.cli.config import check_conf
from squall.cli.flux import Definition, read_flux
from squall.cli.package import package
from squall.cli.terminal import warn
from squall.cluster.settings import ClusterSettings, Conf, parse
from squall.thrift.client import upload
from squall.thrift.idl import storm
from squall.thrift.topology import to_thrift


def load(file: Path, overrides: Conf) -> Definition:
    return checked(read_flux(file), str(file), overrides)


def checked(definition: Definition, source: str, overrides: Conf) -> Definition:
    for bolt in definition.left_out:
        warn(f"{source}: leaving out bolt [{bolt}], because no stream leads to it")
    check_conf({k: each for k, each in definition.conf.items() if k not in overrides}, source)
    for component in definition.topology.components:
        check_conf(json.loads(component.json_conf), f"{source}, {component}")
    return definition._replace(conf=definition.conf | overrides)


@contextmanager
def packaged(file: Path, conf: Conf) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as archive:
        package(file, archive, parse(ClusterSettings, conf).max_code_bytes)
        archive.seek(0)
        yield archive


def arguments(nimbus: Any, definition: Definition, archive: IO[bytes]) -> tuple[Any, ...]:
    """Upload the code, and return what a call to submit or update begins with."""
    location = upload(nimbus, archive)
    return definition.name, location, json.dumps(definition.conf), to_thrift(definition.topology)


def submit(nimbus: Any, definition: Definition, archive: IO[bytes], active: bool = True) -> Any:
    """Return the new topology's summary."""
    status = storm.TopologyInitialStatus
    options = storm.SubmitOptions(status.ACTIVE if active else status.INACTIVE)
    nimbus.submitTopologyWithOpts(*arguments(nimbus, definition, archive), options)
    return nimbus.getTopologySummaryByName(definition.name)
