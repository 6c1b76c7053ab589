import sqlite3
from contextlib import ExitStack

import pytest

import servers
from sql_tables import Db


@pytest.fixture(scope="session")
def mariadb_server(tmp_path_factory, ports):
    folder, port = tmp_path_factory.mktemp("mariadb"), ports.reserve()
    with ExitStack() as stack:
        db = Db(
            f"mysql://root@127.0.0.1:{port}/test", f"mysql+pymysql://root@127.0.0.1:{port}/test"
        )
        db.start, db.stop = lambda: stack.enter_context(servers.mariadb(folder, port)), stack.close
        db.start()
        yield db


@pytest.fixture
def mariadb(mariadb_server):
    """It has no table `t`. A test may change these settings of the server."""
    mariadb_server("DROP TABLE IF EXISTS t, squall_sink_markers, squall_sink_refusals")
    yield mariadb_server
    mariadb_server("SET GLOBAL sql_mode = DEFAULT, max_allowed_packet = DEFAULT, tx_read_only = 0")


@pytest.fixture
def pg(database):
    db = Db(database.url, database.url.replace(":", "+psycopg:", 1))
    db.start, db.stop = database.server.start, database.server.stop
    return db


@pytest.fixture(params=["sqlite", "postgres", pytest.param("mysql", marks=pytest.mark.heavy)])
def db(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("pg")
    if request.param == "mysql":
        return request.getfixturevalue("mariadb")
    db = Db(f"sqlite:///{tmp_path}/db")
    lock = sqlite3.connect(tmp_path / "db", check_same_thread=False)
    request.addfinalizer(lock.close)
    db.url += "?timeout=0.05"
    db.stop, db.start = lambda: lock.execute("BEGIN EXCLUSIVE"), lock.rollback
    return db
