"""Sends a topology and its code to Nimbus."""

import json
import os
import sys
from typing import IO, Any, BinaryIO, cast

from squall.cli.config import check_conf
from squall.cli.terminal import warn
from squall.cluster.settings.keys import Conf
from squall.projects.flux.reader import Definition
from squall.projects.project import Project
from squall.thrift.client import upload
from squall.thrift.idl import storm


def checked(definition: Definition, source: str, overrides: Conf) -> Definition:
    """Check the topology's confs, print any warnings, and apply the `-c` options."""
    for bolt in definition.left_out:
        warn(f"{source}: leaving out bolt [{bolt}], because no stream leads to it")
    check_conf({k: each for k, each in definition.conf.items() if k not in overrides}, source)
    for component in definition.topology.components:
        check_conf(json.loads(component.json_conf), f"{source}, {component}")
    return definition._replace(conf=definition.conf | overrides)


def load_checked(project: Project, overrides: Conf) -> Definition:
    return checked(project.load(), str(project.choices.file or project.file), overrides)


def _upload(nimbus: Any, archive: IO[bytes]) -> str:
    if not sys.stderr.isatty():
        return upload(nimbus, archive)
    from rich.console import Console
    from rich.progress import wrap_file

    size = archive.seek(0, os.SEEK_END)
    archive.seek(0)
    file, console = cast(BinaryIO, archive), Console(stderr=True)
    with wrap_file(file, size, description="Uploading", console=console, transient=True) as shown:
        return upload(nimbus, shown)


def arguments(nimbus: Any, definition: Definition, archive: IO[bytes]) -> tuple[Any, ...]:
    """Upload the code, and return the arguments that Nimbus's submit and update calls share."""
    location = _upload(nimbus, archive)
    return definition.name, location, json.dumps(definition.conf), definition.as_thrift


def submit(nimbus: Any, definition: Definition, archive: IO[bytes], active: bool = True) -> Any:
    """Upload and submit the topology, and return its summary."""
    status = storm.TopologyInitialStatus
    options = storm.SubmitOptions(status.ACTIVE if active else status.INACTIVE)
    nimbus.submitTopologyWithOpts(*arguments(nimbus, definition, archive), options)
    return nimbus.getTopologySummaryByName(definition.name)
