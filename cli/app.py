"""What all commands share: the Typer app, common arguments, the Nimbus client and printing."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Annotated, Any

import typer

from squall.cli.config import Options
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, parse

COMMON_OPTIONS = (
    "Anywhere on the line: -c KEY=VALUE sets one setting (a YAML value; repeatable), "
    "and --config FILE is read in place of storm.yaml."
)

app = typer.Typer(
    help="An Apache Storm cluster in Python.",
    epilog=COMMON_OPTIONS,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command = partial(app.command, epilog=COMMON_OPTIONS)

Name = Annotated[str, typer.Argument(help="The topology's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MAX_THRIFT_INT = 2**31 - 1  # the largest value of Thrift's i32


def options(context: typer.Context) -> Options:
    found: Options = context.obj
    return found


def nimbus(context: typer.Context) -> AbstractContextManager[Any]:
    return nimbus_for(options(context))


def nimbus_for(chosen: Options) -> AbstractContextManager[Any]:
    from squall.cluster.net.tls import client_tls
    from squall.thrift.client import open_nimbus

    settings = parse(ClusterSettings, chosen.for_client())
    return open_nimbus(settings.seeds, tls=client_tls(settings))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(each) for each in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    for row in [header, ["-" * width for width in widths], *cells]:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
