"""`squall certs`: a cluster's certificates."""

import re
from pathlib import Path
from typing import Annotated

import typer

from squall.cli.app import command, options
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.stream.errors import SquallError

_HOST = re.compile(r"\w[\w-]{0,62}(\.\w[\w-]{0,62})*", re.ASCII)
_CLIENT = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)


@command(rich_help_panel="Run a cluster")
def certs(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Holds the authority, which is made only once.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="A host's name or address, and others of it after commas. Repeatable."),
    ] = None,
    client: Annotated[
        list[str] | None, typer.Option(help="A person or application. Repeatable.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Until they expire.")] = 825,
) -> None:
    """Make or renew the certificates for mutual TLS."""
    from squall.cli.certificates import AUTHORITY_KEY, issue_client, issue_host, open_authority

    hosts = [[name.strip().lower() for name in each.split(",")] for each in host or ()]
    if not (hosts or client):
        raise SquallError("Name the cluster's hosts with --host, and its clients with --client")
    for name in (name for names in hosts for name in names if not _HOST.fullmatch(name)):
        raise SquallError(f'--host "{name}" is not a host name or IPv4 address')
    for name in (name for name in client or () if not _CLIENT.fullmatch(name)):
        raise SquallError(f'--client "{name}" must be up to 64 letters, digits and . @ - _')
    settings = parse(ClusterSettings, options(context).for_certificates())
    port, folder = settings.thrift_tls_port or settings.thrift_port, folder.expanduser().absolute()
    authority, issued = open_authority(folder), {}
    for names in hosts:
        own = folder / "hosts" / names[0]
        issued[own] = issue_host(authority, own, names, days)
    for name in client or ():
        own = folder / "clients" / name
        issued[own] = issue_client(authority, own, name, days, port)
    for own, identity in issued.items():
        say(f"{own}, until {identity.certificate.not_valid_after_utc:%Y-%m-%d}")
    say("Copy each folder to its host or client, and name it there in squall.tls.dir.")
    say(f"Keep {folder / AUTHORITY_KEY} off the cluster: whoever has it can make more.")
