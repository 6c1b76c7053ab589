"""SqlBolt on SQLite, a real PostgreSQL and a real MariaDB."""

import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
import sqlalchemy as sa

import servers
from squall.connectors import SqlBolt
from squall.stream.errors import SquallError
from squall.testing import BoltTester
from waiting import until


class Db:
    def __init__(self, url, driver_url=None):
        self.url = url
        self.engine = sa.create_engine(driver_url or url, poolclass=sa.NullPool)
        self.quote = self.engine.dialect.identifier_preparer.quote_identifier

    def __call__(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return sorted(map(tuple, result), key=repr) if result.returns_rows else None

    def bolt(self, fields, **options):
        options = {"url": self.url, "table": "t", **options}
        conf = {f"sql.{name.replace('_', '.')}": value for name, value in options.items()}
        return BoltTester(SqlBolt, fields, conf)

    def write(self, fields, *rows, **options):
        """Returns those that fail."""
        with self.bolt(fields, **options) as bolt:
            bolt.send(*rows)
            bolt.advance(0.1)
            assert len(bolt.acked()) + len(bolt.failed()) == len(rows)
            self.errors = bolt.cluster.errors("tested")
            return bolt.failed()


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory, ports):
    folder, port = tmp_path_factory.mktemp("mariadb"), ports.reserve()
    with ExitStack() as stack:
        db = Db(
            f"mysql://root@127.0.0.1:{port}/test", f"mysql+pymysql://root@127.0.0.1:{port}/test"
        )
        db.start, db.stop = lambda: stack.enter_context(servers.mariadb(folder, port)), stack.close
        db.start()
        yield db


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
        db = request.getfixturevalue("mariadb")
        db("DROP TABLE IF EXISTS t")
        return db
    db = Db(f"sqlite:///{tmp_path}/db")
    lock = sqlite3.connect(tmp_path / "db", check_same_thread=False)
    request.addfinalizer(lock.close)
    db.url += "?timeout=0.05"
    db.stop, db.start = lambda: lock.execute("BEGIN EXCLUSIVE"), lock.rollback
    return db


@contextmanager
def statements():
    seen = []

    def note(_connection, _cursor, statement, *_):
        seen.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield seen
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


def test_rows_are_acked_when_they_are_committed(db):
    db("CREATE TABLE t (n integer, word text, other integer DEFAULT 7)")
    with db.bolt(["a", "b", "c"], columns={"N": "c", "word": "a"}, table="T", batch_size=3) as bolt:
        bolt.send(["x", 0, 1], ["y", 0, 2])
        assert bolt.acked() == db("SELECT * FROM t") == []
        bolt.send(["z", 0, 3])
        assert len(bolt.acked()) == 3
        bolt.send([None, 0, 4])
        bolt.advance(0.1)
        assert len(bolt.acked()) == 4
    assert db("SELECT * FROM t") == [(1, "x", 7), (2, "y", 7), (3, "z", 7), (4, None, 7)]


def test_upserts_with_duplicate_keys_and_versions(db):
    db("CREATE TABLE t (k varchar(9) UNIQUE, v integer, n integer CHECK (n > 0))")
    rows = ["a", 2, 1], ["b", 1, 2], ["a", 1, 3], ["b", 1, 0], [None, 1, 4], [None, 1, 5]
    assert db.write(["k", "v", "n"], *rows, key="k") == [("b", 1, 0)]
    assert db("SELECT * FROM t") == [("a", 1, 3), ("b", 1, 2), (None, 1, 4), (None, 1, 5)]
    rows = ["a", 3, 6], ["a", 2, 7], ["b", 0, 8]
    assert db.write(["k", "v", "n"], *rows, key=["k"], version="v") == []
    assert db.write(["k"], ["a"], ["c"], key="k") == []
    assert db("SELECT k, n FROM t WHERE k > ''") == [("a", 6), ("b", 2), ("c", None)]


@pytest.mark.parametrize(("every", "most"), [(200, 20), (50, 40), (2, 320), (1, 215)])
def test_bad_rows_fail_alone_and_cost_few_statements(db, every, most):
    db("CREATE TABLE t (n integer CHECK (n > 0))")
    rows = [(n if n % every != every // 2 else -n,) for n in range(1, 201)]
    with statements() as seen:
        assert db.write(["n"], *rows) == [each for each in rows if each[0] < 0]
    assert sorted(db("SELECT * FROM t")) == [each for each in rows if each[0] > 0]
    assert sum(each.startswith("INSERT") for each in seen) <= most
    assert len(db.errors) == 1 and "constraint" in db.errors[0].lower()


def test_a_replay_of_a_committed_row_is_acked_and_a_different_row_with_its_key_fails(db):
    db("CREATE TABLE t (id integer PRIMARY KEY, x real, d numeric(5, 1), at timestamp, j json)")
    fields = ["id", "x", "d", "at", "j"]
    rows = [(n, 0.1, 1.26, 1700000000.5, {"b": 1, "a": [n]}) for n in range(600)]
    assert db.write(fields, *rows[:500], rows[0]) == []
    other = (1, 0.2, *rows[1][2:])
    with statements() as seen:
        assert db.write(fields, *rows, other) == [other]
    assert db("SELECT count(*) FROM t") == [(600,)]
    assert sum(each.startswith("INSERT") for each in seen) < 30


def test_values_are_converted(db):
    db("CREATE TABLE t (at timestamp NULL, day date, n bigint, x float, yes boolean, s text)")
    noon = datetime(2024, 1, 2, 12, tzinfo=UTC)
    times = ["2024-01-02T13:00:00+01:00", "2024-01-02 12:00", noon, noon.timestamp()]
    times += [1704196800000, "1704196800"]
    fields = ["at", "day", "n", "x", "yes", "s"]
    good = [(each, each, " 12", "1.5", True, {"a": 1}) for each in times]
    wrong = ["soon", 1e30, 1.5, "x", "maybe", "\udcff"]
    bad = [(*good[0][:i], each, *good[0][i + 1 :]) for i, each in enumerate(wrong)]
    bad.append((None, None, 2**70, None, None, None))
    assert sorted(db.write(fields, *bad, *good), key=repr) == sorted(bad, key=repr)
    assert "the column at cannot take 'soon'" in db.errors[0]
    with db.engine.connect() as connection:
        rows = connection.execute(sa.Table("t", sa.MetaData(), autoload_with=connection).select())
        expected = (noon.replace(tzinfo=None), date(2024, 1, 2), 12, 1.5, True, '{"a":1}')
        assert rows.all() == [expected] * len(times)


def test_postgres_types(pg):
    pg("CREATE TYPE mood AS ENUM ('ok')")
    pg("CREATE DOMAIN sure AS integer NOT NULL DEFAULT 1")
    columns = {
        "timestamptz": (0, datetime.fromtimestamp(0, UTC)),
        "numeric": ("0.1000000000000000000001", Decimal("0.1000000000000000000001")),
        "float8": (float("inf"), float("inf")),
        "uuid": (str(UUID(int=1)), UUID(int=1)),
        "jsonb": ({"a": [b"x", None]}, {"a": ["eA==", None]}),
        "json": ("text", "text"),
        "bytea": (b"\0\\", b"\0\\"),
        "date[]": ([0, None], [date(1970, 1, 1), None]),
        "mood": ("ok", "ok"),
        "macaddr": ("08-00-2b-01-02-03", "08:00:2b:01:02:03"),
        "varchar(3)": ("a'\\", "a'\\"),
    }
    fields = [f"c{number}" for number in range(len(columns))]
    listed = ", ".join(map(" ".join, zip(fields, columns, strict=True)))
    pg(f"CREATE TABLE t ({listed}, unused sure)")
    given, stored = zip(*columns.values(), strict=True)
    bad = [(*given[:-1], "long"), (*given[:-1], "\0"), (*given[:8], "bad", *given[9:])]
    nulls = (None,) * len(fields)
    assert pg.write(fields, given, *bad, nulls, table="public.t") == bad
    assert pg("SELECT * FROM t") == [(*nulls, 1), (*stored, 1)]
    assert pg("SELECT count(c4) FROM t") == [(1,)]


def test_a_deferred_constraint_a_trigger_and_a_key_too_long_fail_only_their_rows(pg):
    pg("CREATE TABLE p (n integer PRIMARY KEY); INSERT INTO p VALUES (1), (3)")
    pg("CREATE TABLE t (n integer REFERENCES p DEFERRABLE INITIALLY DEFERRED, s text UNIQUE)")
    pg("CREATE FUNCTION no() RETURNS trigger AS 'BEGIN RAISE ''no''; END' LANGUAGE plpgsql")
    pg("CREATE TRIGGER no BEFORE INSERT ON t FOR EACH ROW WHEN (new.n = 3) EXECUTE FUNCTION no()")
    bad = [(2, "b"), (3, "c"), (1, str(7**4000) + str(3**8000) + str(5**6000))]
    assert pg.write(["n", "s"], (1, "a"), *bad, (1, "d")) == bad
    assert pg("SELECT s FROM t") == [("a",), ("d",)]


def test_names_and_values_stay_text(db):
    table, column = 'a.b"; DROP TABLE t; -- :x %s ?', "select %(c0)s :y\"'"
    db(f"CREATE TABLE {db.quote(table)} ({db.quote(column)} varchar(99) PRIMARY KEY, c0 text)")
    assert db.write([column, "c0"], [table, column], table=table, key=column) == []
    assert db.write([column, "c0"], [table, column], table=table) == []
    assert db(f"SELECT * FROM {db.quote(table)}") == [(table, column)]


def test_a_database_that_is_away_fails_nothing(db):
    with db.bolt(["n"], setup="CREATE TABLE IF NOT EXISTS t (n integer) -- 100%") as bolt:
        db.stop()
        bolt.send([1], [2])

        def bring_back():
            try:
                until(lambda: len(waits) > 1)
            finally:
                db.start()

        waits = []
        bolt.instance.log = lambda text, _: waits.append(text)
        (thread := threading.Thread(target=bring_back)).start()
        bolt.advance(0.1)
        thread.join()
        assert bolt.acked() == db("SELECT * FROM t") == [(1,), (2,)]
        assert len(bolt.cluster.errors("tested")) == 1


def test_a_table_that_is_dropped_meanwhile_stops_the_task(db):
    db("CREATE TABLE t (n integer)")
    with db.bolt(["n"], batch_size=1) as bolt:
        db("DROP TABLE t")
        with pytest.raises(SquallError, match="no table t"):
            bolt.send([1])
        assert bolt.acked() == []


def test_mistakes_are_found_at_the_start(db):
    db("CREATE TABLE t (a integer PRIMARY KEY, b integer NOT NULL, c integer)")
    for fields, options, text in [
        ("ab", {"table": "u"}, "no table u .* It has: .*t"),
        ("abd", {}, "no column d. It has: a, b, c"),
        ("ac", {}, r"needs values for \['b'\]"),
        ("ab", {"key": "b"}, "not a primary or unique key"),
        ("bc", {"key": "a"}, "only .* are written"),
        ("ab", {"columns": ["x"]}, "columns names"),
        ("ab", {"version": "b"}, "needs `key`"),
        ("ab", {"setup": "NONSENSE"}, "Cannot use .*syntax"),
        ("ab", {"url": "sqlite:///relative"}, "four slashes"),
        ("ab", {"url": "jdbc:postgresql://127.0.0.1/d"}, "url cannot be"),
        ("ab", {"url": "nonsense://127.0.0.1/d"}, "Cannot use"),
    ]:
        with pytest.raises(SquallError, match=text):
            db.bolt(list(fields), **options)


def test_an_error_does_not_show_the_password(ports):
    url = f"postgres://me:hunter2@127.0.0.1:{ports.reserve()}/d"
    with (
        pytest.raises(SquallError, match="refused") as caught,
        closing(Db("sqlite://").bolt(["n"], url=url)),
    ):
        pass
    assert "hunter2" not in str(caught.value)


def test_a_row_that_rolls_the_whole_transaction_back_loses_no_other(tmp_path):
    db = Db(f"sqlite:///{tmp_path}/db")
    db("CREATE TABLE t (n integer UNIQUE ON CONFLICT ROLLBACK, s text)")
    rows = [(1, "a"), (2, "b"), (3, "d")]
    assert db.write(["n", "s"], *rows[:2], (1, "c"), rows[2]) == [(1, "c")]
    assert db("SELECT * FROM t") == rows
