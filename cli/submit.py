"""Sends a Flux file's topology and code to Nimbus."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from squall.cli.flux import Definition, read_flux
from squall.cli.package import package
from squall.cluster.settings import ClusterSettings, Conf, parse
from squall.thrift.client import upload
from squall.thrift.idl import storm
from squall.thrift.topology import to_thrift


def load(file: Path, overrides: Conf) -> Definition:
    definition = read_flux(file)
    for bolt in definition.left_out:
        print(f"Leaving out bolt [{bolt}]: no stream leads to it.", file=sys.stderr)
    return definition._replace(conf=definition.conf | overrides)


@contextmanager
def packaged(file: Path, conf: Conf) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as archive:
        package(file, archive, parse(ClusterSettings, conf).max_code_bytes)
        archive.seek(0)
        yield archive


def submit(nimbus: Any, definition: Definition, archive: IO[bytes], active: bool = True) -> Any:
    """Return the new topology's summary."""
    status = storm.TopologyInitialStatus
    nimbus.submitTopologyWithOpts(
        definition.name,
        upload(nimbus, archive),
        json.dumps(definition.conf),
        to_thrift(definition.topology),
        storm.SubmitOptions(status.ACTIVE if active else status.INACTIVE),
    )
    [summary] = [
        each for each in nimbus.getClusterInfo().topologies if each.name == definition.name
    ]
    return summary
