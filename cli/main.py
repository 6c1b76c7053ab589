"""The entry point. Commands import what they need when they run, so that all start quickly."""

import atexit
import gc
import io
import logging
import sys

from squall.cli.app import app
from squall.cli.commands import (
    blobs,
    certs,
    check,
    cluster,
    dead_letters,
    drpc,
    hosts,
    info,
    java,
    projects,
    scaling,
    state,
    storm,
    topologies,
    ui,
)
from squall.cli.config import extract_options
from squall.cli.terminal import print_log, printable
from squall.cluster.host.init import fork_if_init
from squall.stream.errors import SquallError

_REGISTERED_BY_IMPORT = (
    projects,
    cluster,
    hosts,
    certs,
    topologies,
    info,
    scaling,
    check,
    storm,
    java,
    blobs,
    state,
    dead_letters,
    drpc,
    ui,
)


def main() -> None:
    fork_if_init()
    atexit.register(gc.freeze)  # a last collection would take a fifth of a quick command's time
    # Escape the characters that the terminal's encoding lacks, instead of crashing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print_log(logging.getLogger("squall.projects"))
    try:
        options, arguments = extract_options(sys.argv[1:])
        app(arguments, prog_name="squall", obj=options)
    except SquallError as error:
        sys.exit(printable(f"squall: {error}"))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(printable(f"squall: {where}{error.strerror or error}"))
