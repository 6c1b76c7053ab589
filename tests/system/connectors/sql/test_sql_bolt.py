"""SqlBolt on SQLite, a real PostgreSQL and a real MariaDB."""

import threading
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
import sqlalchemy as sa

from postgres import Database, Postgres
from sql_tables import Db
from squall.stream.errors import SquallError
from waiting import until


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


def test_bolts_behind_pgbouncer_each_write_to_their_own_table(pg, database, ports):
    pg("CREATE TABLE a (n integer); CREATE TABLE b (n integer)")
    with (
        database.pooled(ports.reserve()) as url,
        pg.bolt(["n"], url=url, table="a", batch_size=1) as first,
        pg.bolt(["n"], url=url, table="b", batch_size=1) as second,
        psycopg.connect(url, autocommit=True) as other,
    ):
        for bolt, numbers in (first, range(1, 11)), (second, range(-20, 0)):
            other.execute("DEALLOCATE ALL")  # as any psycopg client may do after a rollback
            for n in numbers:
                bolt.send([n])
        for n in range(11, 21):
            first.send([n])
        assert len(first.acked()) == len(second.acked()) == 20
    assert sorted(pg("SELECT n FROM a")) == [(n,) for n in range(1, 21)]
    assert sorted(pg("SELECT -n FROM b")) == [(n,) for n in range(1, 21)]


@pytest.mark.parametrize("server", ["pg", pytest.param("mariadb", marks=pytest.mark.heavy)])
def test_it_reconnects_after_a_read_only_error(server, request):
    """The setting holds for a connection's life, like a primary that has become a standby."""
    db = request.getfixturevalue(server)
    if server == "pg":
        name = db.engine.url.database
        setting = f"SET TRANSACTION READ WRITE; ALTER DATABASE {name} SET "
        setting += "default_transaction_read_only = {}"
    else:
        setting = "SET GLOBAL tx_read_only = {}"
    db("CREATE TABLE t (n integer)")
    db(setting.format(1))
    with db.bolt(["n"], batch_size=1) as bolt:
        db(setting.format(0))
        waits = []

        def log(text, _):
            waits.append(text)
            assert len(waits) < 3

        bolt.instance.log = log
        bolt.send([1])
        assert bolt.acked() == db("SELECT * FROM t") == [(1,)]
    assert len(waits) == 1 and "only" in waits[0].lower()


def test_of_several_hosts_it_takes_the_one_that_can_be_written(pg, database, ports):
    pg("CREATE TABLE t (n integer)")
    with Postgres(ports.reserve()) as standby:
        standby.start()
        other = Database(standby, "postgres")
        other.execute(f"CREATE DATABASE {database.name}")
        other.execute(f"ALTER DATABASE {database.name} SET default_transaction_read_only = on")
        hosts = "&".join(f"host=127.0.0.1:{each.port}" for each in (standby, database.server))
        assert pg.write(["n"], [1], url=f"postgresql://squall@/{database.name}?{hosts}") == []
    assert pg("SELECT * FROM t") == [(1,)]


_ROUNDED = {  # a column's type, a value that it changes, and a value that it keeps apart
    "sqlite": [("numeric(5, 1)", "1.26", "1.5"), ("timestamp", 1700000000.6, 1700000001)],
    "postgresql": [
        ("timestamptz(3)", 1700000000.1236, 1700000000.1234),
        ("timestamp(0)", 1700000000.6, 1700000000.4),
        ("time(0)", "12:00:00.6", "12:00:00.4"),
        ("interval(0)", timedelta(seconds=1.6), timedelta(seconds=1.4)),
        ("char(5)", "ab", "AB"),
        ("varchar(3)", "ab    ", "ab"),
        ("numeric(5, 1)", "1.25", "1.24"),
        ("numeric(5, 1)[]", ["1.25"], ["1.24"]),
        ("real", 0.1, 0.100001),
        ("macaddr", "08-00-2B-01-02-03", "08-00-2B-01-02-04"),
    ],
    "mysql": [
        ("datetime", 1700000000.6, 1700000002),
        ("timestamp(3)", 1700000000.1236, 1700000000.125),
        ("time", "12:00:00.6", "12:00:02"),
        ("char(5)", "ab ", "AB"),
        ("varchar(3) CHARACTER SET latin1", "éb    ", "eb"),
        ("binary(4)", b"ab", b"abc"),
        ("decimal(5, 1)", "1.25", "1.24"),
        ("float", 0.1, 0.100001),
        ("double(5, 1)", 1.26, 1.24),
        ("enum('ok', 'no')", "OK", "no"),
        ("bit(8)", 1, 49),
        ("uuid", str(UUID(int=10)).upper(), str(UUID(int=11))),
    ],
}


def test_a_replay_is_acked_though_its_columns_round_or_pad(db):
    for kind, value, other in _ROUNDED[db.engine.name]:
        db("DROP TABLE IF EXISTS t")
        db(f"CREATE TABLE t (k {kind} PRIMARY KEY, v {kind} NULL)")
        assert db.write(["k", "v"], (value, value)) == [], (kind, db.errors)
        failed = db.write(["k", "v"], (value, value), (value, other), (value, None))
        assert failed == [(value, other), (value, None)], (kind, db.errors)
        assert db("SELECT count(*) FROM t") == [(1,)]


def test_a_row_with_null_in_its_key_is_never_taken_for_a_replay(db):
    db("CREATE TABLE t (k integer UNIQUE, v integer)")
    for _ in range(2):
        assert db.write(["k", "v"], (1, None), (None, 2)) == []
    assert db("SELECT * FROM t") == [(1, None), (None, 2), (None, 2)]
