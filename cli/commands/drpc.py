"""The DRPC server, and a command that calls it."""

import os
from typing import Annotated

import typer

from squall.cli.app import command, options, print_json
from squall.cli.terminal import say
from squall.cluster.settings.keys import LOOPBACK, ClusterSettings, parse
from squall.stream.errors import SquallError


@command(rich_help_panel="Run a cluster")
def drpc(context: typer.Context) -> None:
    """Start a DRPC server, through which applications call topologies."""
    from squall.cli import daemons

    daemons.drpc(options(context).for_daemon())


@command("drpc-client", rich_help_panel="Inspect")
def drpc_client(
    context: typer.Context,
    words: Annotated[
        list[str], typer.Argument(help="Pairs of function and arguments; with -f, only arguments.")
    ],
    function: Annotated[str | None, typer.Option("--function", "-f")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as a list.")] = False,
) -> None:
    """Call DRPC functions."""
    from squall.drpc import DRPCClient

    words = [os.fsencode(each).decode(errors="replace") for each in words]
    if function is None and len(words) % 2:
        raise SquallError("Give pairs of function and arguments, or name the function with -f")
    calls = (
        [(function, each) for each in words]
        if function is not None
        else zip(words[::2], words[1::2], strict=True)
    )
    settings = parse(ClusterSettings, options(context).for_client())
    results = []
    with DRPCClient(
        settings.drpc_servers or LOOPBACK, settings.drpc_port, tls=settings.tls_path
    ) as client:
        for name, arguments in calls:
            results.append(client.execute(name, arguments))
            if not as_json:
                say(f'{name} "{arguments}" => "{results[-1]}"')
    if as_json:
        print_json(results)
