"""A real PostgreSQL and a real pgbouncer, on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tools import require
from waiting import until

# The server refuses to run as root.
_AS_USER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}


def _program(name):
    # Debian keeps the server's programs off the PATH.
    if found := sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")):
        return found[-1]
    require(name)
    return name


def _accepts(url):
    try:
        psycopg.connect(url, connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True


class Postgres:
    def __init__(self, port, durable=False, host="127.0.0.1"):
        """Any other `host` must be in a private network namespace: its subnet needs no password."""
        initdb = _program("initdb")
        self.host, self.port = host, port
        self._durable = durable
        self._process = None
        self._numbers = itertools.count()
        # Not under pytest's folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="squall-postgres-"))
        if _AS_USER:
            shutil.chown(self._folder, "nobody")
        options = ["--auth=trust", "--username=squall", "--encoding=UTF8", "--locale=C", "-N"]
        self._run(subprocess.check_call, initdb, *options)
        with (self._folder / "data/pg_hba.conf").open("a") as rules:
            rules.write(f"host all all {host}/24 trust\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, how, *command):
        with (self._folder / "log").open("a") as log:
            return how(
                [*command, "-D", "data"], cwd=self._folder, stdout=log, stderr=log, **_AS_USER
            )

    def url(self, name="postgres"):
        return f"postgresql://squall@{self.host}:{self.port}/{name}"

    def start(self):
        """Does nothing if the server is running."""
        if self._process:
            return
        options = ["-h", self.host, "-p", str(self.port), "-k", ""]
        options += [] if self._durable else ["-F"]
        self._process = self._run(subprocess.Popen, _program("postgres"), *options)
        until(self._answers, 60)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        return _accepts(self.url())

    def stop(self):
        """As a crash would: connections break, and what was committed is recovered at `start`."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def create_database(self):
        name = f"test{next(self._numbers)}"
        Database(self, "postgres").execute(f"CREATE DATABASE {name}")
        return Database(self, name)


class Database:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = server.url(name)

    @contextmanager
    def pooled(self, port):
        """Yields a URL through pgbouncer in transaction mode. Its clients share one session."""
        program = shutil.which("pgbouncer", path="/usr/sbin") or require("pgbouncer") or "pgbouncer"
        with tempfile.NamedTemporaryFile("w", suffix=".ini") as conf:
            conf.write(
                f"[databases]\n{self.name} = host=127.0.0.1 port={self.server.port} user=squall\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
                "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
            )
            conf.flush()
            Path(conf.name).chmod(0o644)
            with subprocess.Popen([program, "-q", conf.name], **_AS_USER) as process:
                try:
                    url = f"postgresql://squall@127.0.0.1:{port}/{self.name}"
                    until(lambda: _accepts(url), 30)
                    yield url
                finally:
                    process.kill()

    def execute(self, statement, parameters=None):
        """Commits the statement, and returns its rows if it has any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None
