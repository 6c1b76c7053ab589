"""`squall certs`: a cluster's certificates."""

import re
from pathlib import Path
from typing import Annotated

import typer

from squall.cli.app import command, options
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.stream.errors import SquallError

# OpenSSL takes a wildcard only before two or more labels.
_HOST = re.compile(r"(\*\.(?=.*\.))?\w[\w-]{0,62}(\.\w[\w-]{0,62})*", re.ASCII)
_CLIENT = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)


@command(rich_help_panel="Run a cluster")
def certs(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Where the certificate authority is kept.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="One host's names and addresses, separated by commas. Repeatable."),
    ] = None,
    client: Annotated[
        list[str] | None, typer.Option(help="The name of a person or application. Repeatable.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Days until they expire.")] = 825,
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
        target = folder / "hosts" / names[0]
        issued[target] = issue_host(authority, target, names, days)
    for name in client or ():
        target = folder / "clients" / name
        issued[target] = issue_client(authority, target, name, days, port)
    for target, identity in issued.items():
        say(f"{target}, until {identity.certificate.not_valid_after_utc:%Y-%m-%d}")
    say("Copy each folder to its host or client, and set squall.tls.dir to its path there.")
    say(f"Keep {folder / AUTHORITY_KEY} off the cluster: whoever has it can issue certificates.")
