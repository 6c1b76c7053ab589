"""The entry point. Commands import what they need when they run, so that all start quickly."""

import io
import sys

from squall.cli import (
    blob_commands,
    certs_command,
    cluster_commands,
    drpc_commands,
    inspect_commands,
    jar_commands,
    project_commands,
    state_commands,
    topology_commands,
    ui_commands,
)
from squall.cli.commands import app
from squall.cli.config import extract_options
from squall.cli.terminal import printable
from squall.stream.errors import SquallError

_REGISTERED_BY_IMPORT = (
    project_commands,
    cluster_commands,
    certs_command,
    topology_commands,
    inspect_commands,
    jar_commands,
    blob_commands,
    state_commands,
    drpc_commands,
    ui_commands,
)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # for a terminal that cannot show a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options, arguments = extract_options(sys.argv[1:])
        app(arguments, prog_name="squall", obj=options)
    except SquallError as error:
        sys.exit(printable(f"squall: {error}"))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(printable(f"squall: {where}{error.strerror or error}"))
