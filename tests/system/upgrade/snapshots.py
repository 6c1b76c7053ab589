"""A stopped cluster's files, databases and ZooKeeper nodes as one text, and back.

Each section of the text begins with a line `== KIND NAME`. It holds what Squall stored, except
that compressed records are shown uncompressed, and that `@NAME@` stands for a value that differs
between runs. `restore` undoes both, so the data looks as if it had been written here. Nothing in
this module uses Squall's code.
"""

import base64
import re
import socket
import sqlite3
import subprocess
import zlib
from contextlib import closing

import msgpack

_PLACEHOLDER = re.compile(r"@([A-Z_]+\d*)@")


def placeholders(root, slots, database, kafka):
    """By name, the text that each stands for."""
    log = root / "events.log"
    place = {"path": str(log), "host": socket.gethostname(), "inode": log.stat().st_ino}
    return {
        # In FileSpout's position, which is MessagePack and is dumped in hex. A map holds the
        # number of its entries and not their size, so an entry can be swapped for a longer one.
        **{
            f"PACKED_{key.upper()}": (msgpack.packb(key) + msgpack.packb(value)).hex()
            for key, value in place.items()
        },
        **{f"PORT{n}": f'"port":{port}' for n, port in enumerate(slots)},
        "ROOT": str(root),
        "DATABASE": database.url,
        "KAFKA": kafka,
    }


def restore(text, root, slots, database, kafka, zookeeper):
    """`zookeeper` is a kazoo client, or None for the embedded store."""
    sections = re.findall(r"^== (\S+) (\S+)\n(.*?)\n(?=^== |\Z)", text, re.MULTILINE | re.DOTALL)
    (root / "events.log").touch()  # for its inode
    values = placeholders(root, slots, database, kafka)
    for kind, name, stored in sections:
        content = _PLACEHOLDER.sub(lambda match: values[match[1]], stored)
        if kind == "postgresql":
            database.execute(content)
        elif kind in ("znode", "zlib-znode"):
            zookeeper.create(name, _compress(content) if kind != "znode" else content.encode())
        else:
            _restore_file(kind, root / name, content)


def _compress(text):
    return zlib.compress(text.encode())


def _restore_file(kind, path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "sqlite":
        with closing(sqlite3.connect(path, isolation_level=None)) as file:
            file.create_function("zlib", 1, _compress)
            file.executescript(content)
    elif kind == "link":
        path.symlink_to(content)
    else:
        path.write_bytes({"text": str.encode, "base64": base64.b64decode}[kind](content))


def take(files, root, slots, database, kafka, zookeeper, pg_dump):
    sections = [
        (kind, path.relative_to(root), text) for path in files for kind, text in [_of(path)]
    ]
    sections.append(("postgresql", "-", _dump_postgresql(database.url, pg_dump)))
    sections += _znodes(zookeeper, "/storm") if zookeeper else []
    text = "".join(f"== {kind} {name}\n{content}\n" for kind, name, content in sections)
    for name, value in placeholders(root, slots, database, kafka).items():
        text = text.replace(value, f"@{name}@")
    return text


def _of(path):
    if path.is_symlink():
        return "link", path.readlink()
    if path.suffix == ".sqlite":
        return "sqlite", _dump_sqlite(path)
    try:
        return "text", path.read_bytes().decode()
    except UnicodeDecodeError:
        return "base64", base64.b64encode(path.read_bytes()).decode()


def _dump_sqlite(path):
    def shown(match):
        try:
            record = zlib.decompress(bytes.fromhex(match[1])).decode()
        except zlib.error:
            return f"X'{match[1].lower()}'"  # as PostgreSQL dumps it, so one placeholder serves
        return "zlib('{}')".format(record.replace("'", "''"))

    with closing(sqlite3.connect(path)) as file:
        pragmas = [
            f"PRAGMA {name} = {file.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("user_version", "journal_mode")
        ]
        return re.sub(r"X'([0-9A-F]*)'", shown, "\n".join([*pragmas, *file.iterdump()]))


def _dump_postgresql(url, pg_dump):
    command = [pg_dump, "--no-owner", "--rows-per-insert=1000", url]
    lines = subprocess.check_output(command, text=True).splitlines()
    # The settings differ between versions of PostgreSQL, and only psql takes a backslash.
    return "\n".join(x for x in lines if x and not x.startswith(("--", "SET ", "SELECT ", "\\")))


def _znodes(client, path):
    data, stat = client.get(path)
    if not stat.ephemeralOwner:
        try:
            yield "zlib-znode", path, zlib.decompress(data).decode()
        except zlib.error:
            yield "znode", path, data.decode()
        for child in sorted(client.get_children(path)):
            yield from _znodes(client, f"{path}/{child}")
