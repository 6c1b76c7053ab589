"""`squall blobstore`: files that topologies use through `topology.blobstore.map`."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from squall.cli.app import MAX_THRIFT_INT, AsJson, app, nimbus, print_json, print_table
from squall.cli.terminal import say
from squall.stream.errors import SquallError

blobstore = typer.Typer(
    help="Manage blobs, the files that topologies download.", no_args_is_help=True
)
app.add_typer(blobstore, name="blobstore", rich_help_panel="Manage topologies")

Source = Annotated[Path | None, typer.Option("--file", "-f", help="Default: standard input.")]
Factor = Annotated[
    int | None, typer.Option("--replication-factor", "-r", min=1, max=MAX_THRIFT_INT)
]
_ACL_TYPES = {"o": 1, "u": 2}
_ACCESS_BITS = {"r": 1, "w": 2, "a": 4}


def _parse_acl(text: str) -> list[Any]:
    from squall.thrift.idl import storm

    entries = []
    for word in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(?:(o|other|u|user):)?([^:]*):([rwa-]*)", word)
        if match is None:
            raise SquallError(f"{word}: expected an ACL such as o::r-- or u:NAME:rwa")
        access = sum(bit for letter, bit in _ACCESS_BITS.items() if letter in match[3])
        entries.append(storm.AccessControl(_ACL_TYPES[(match[1] or "u")[0]], match[2], access))
    return entries


def _show_acl(entries: list[Any]) -> str:
    letters = {number: letter for letter, number in _ACL_TYPES.items()}
    return ",".join(
        f"{letters.get(each.type)}:{each.name or ''}:"
        + "".join(letter if each.access & bit else "-" for letter, bit in _ACCESS_BITS.items())
        for each in entries
    )


def _upload(client: Any, session: str, file: Path | None) -> None:
    from squall.thrift.client import upload_blob

    with file.open("rb") if file else nullcontext(sys.stdin.buffer) as source:
        upload_blob(client, session, source)


@blobstore.command("list")
def list_blobs(
    context: typer.Context,
    keys: Annotated[list[str] | None, typer.Argument()] = None,
    as_json: AsJson = False,
) -> None:
    """List all blobs, or only those with the given keys."""
    with nimbus(context) as client:
        if not keys:
            keys, session = [], ""
            while (page := client.listBlobs(session)).keys:
                keys, session = keys + page.keys, page.session
        metas = {key: client.getBlobMeta(key) for key in keys}
    rows = [[key, meta.version, _show_acl(meta.settable.acl)] for key, meta in metas.items()]
    header = "key", "version", "acl"
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    else:
        print_table(header, rows)


@blobstore.command()
def cat(
    context: typer.Context,
    key: str,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="Default: standard output.")
    ] = None,
) -> None:
    """Print a blob's content, or write it to a file."""
    with nimbus(context) as client:
        session = client.beginBlobDownload(key).session
        with file.open("wb") if file else nullcontext(sys.stdout.buffer) as output:
            while chunk := client.downloadBlobChunk(session):
                output.write(chunk)


@blobstore.command()
def create(
    context: typer.Context,
    key: str,
    file: Source = None,
    acl: Annotated[str, typer.Option("--acl", "-a")] = "",
    factor: Factor = None,
) -> None:
    """Create a blob."""
    from squall.thrift.idl import storm

    meta = storm.SettableBlobMeta(_parse_acl(acl), factor)
    with nimbus(context) as client:
        _upload(client, client.beginCreateBlob(key, meta), file)
    say(f"Created {key}.")


@blobstore.command()
def update(context: typer.Context, key: str, file: Source = None) -> None:
    """Replace a blob's content. Running topologies get the new content too."""
    with nimbus(context) as client:
        _upload(client, client.beginUpdateBlob(key), file)
    say(f"Updated {key}.")


@blobstore.command()
def delete(context: typer.Context, keys: list[str]) -> None:
    """Delete blobs that no topology uses."""
    with nimbus(context) as client:
        for key in keys:
            client.deleteBlob(key)
            say(f"Deleted {key}.")


@blobstore.command("set-acl")
def set_acl(
    context: typer.Context, key: str, acl: Annotated[str, typer.Option("--set", "-s")] = ""
) -> None:
    """Record a blob's ACL. Squall has no users, and does not enforce it."""
    from squall.thrift.idl import storm

    with nimbus(context) as client:
        client.setBlobMeta(key, storm.SettableBlobMeta(_parse_acl(acl)))


@blobstore.command()
def replication(
    context: typer.Context,
    key: str,
    update: Annotated[bool, typer.Option("--update/--read")] = False,
    factor: Factor = None,
) -> None:
    """Print how many Nimbuses hold a blob. Every Nimbus keeps every blob, whatever the factor."""
    if update and factor is None:
        raise SquallError("--update needs --replication-factor")
    with nimbus(context) as client:
        count = (
            client.updateBlobReplication(key, factor) if update else client.getBlobReplication(key)
        )
    say(f"Current replication factor {count}")
