"""Decimals, dates and times, from a spout's emit to the table."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pytest
import sqlalchemy as sa

from sql_tables import Db

LONG = "9007199254740993.01"


def stored(db):
    with db.engine.connect() as connection:
        table = sa.Table("t", sa.MetaData(), autoload_with=connection)
        return connection.execute(table.select()).all()


def test_a_decimal_keeps_every_digit_or_is_refused(db):
    db("CREATE TABLE t (d numeric(36, 18), s text, j json)")
    row = (Decimal(LONG), Decimal(LONG), {"a": Decimal(LONG)})
    if db.engine.name == "sqlite":
        assert db.write(["d", "s", "j"], row) == [row]
        assert "would store 9007199254740994.0. A TEXT column" in db.errors[0]
        assert db.write(["s", "j"], row[1:]) == []
    else:
        assert db.write(["d", "s", "j"], row) == []
        assert db("SELECT d FROM t") == [(Decimal(LONG),)]
    as_text = "CAST(j AS text)" if db.engine.name == "postgresql" else "j"
    assert db(f"SELECT s, {as_text} FROM t") == [(LONG, f'{{"a":{LONG}}}')]


@pytest.mark.parametrize("kind", ["numeric", "decimal", "decimal(36, 18)", "money"])
def test_sqlite_stores_a_number_only_if_it_can_give_it_back(tmp_path, kind):
    db = Db(f"sqlite:///{tmp_path}/db")
    db(f"CREATE TABLE t (d {kind})")
    bad = [(LONG,), ("0.12345678901234567",), (str(2**64 + 1),), ("1e999",)]
    bad += [] if kind == "money" else [("twelve",), ("NaN",)]
    assert db.write(["d"], ["19.99"], [Decimal(2**53 + 1)], [f"{2**53 + 3}.00"], *bad) == bad
    assert db("SELECT * FROM t") == [(19.99,), (2**53 + 1,), (2**53 + 3,)]


def test_sqlite_does_not_turn_nan_into_null(tmp_path):
    db = Db(f"sqlite:///{tmp_path}/db")
    db("CREATE TABLE t (x real)")
    assert len(db.write(["x"], [float("nan")], [1.5])) == 1
    assert db("SELECT * FROM t") == [(1.5,)]


def test_dates_and_times_are_stored_as_they_are(db):
    digits = "" if db.engine.name == "sqlite" else "(6)"
    times = f"d date, t time{digits}, at timestamp{digits} NULL"
    db(f"CREATE TABLE t ({times}, a text, b text, c text)")
    day, clock = date(2025, 3, 3), time(23, 59, 58, 123456)
    row = day, clock, day, day, clock, timedelta(days=1, seconds=1.5)
    assert db.write(["d", "t", "at", "a", "b", "c"], row) == []
    texts = "2025-03-03", "23:59:58.123456", "P1DT1.5S"
    assert stored(db) == [(day, clock, datetime(2025, 3, 3), *texts)]


@pytest.mark.parametrize("server", ["pg", pytest.param("mariadb", marks=pytest.mark.heavy)])
def test_durations_are_exact(server, request):
    db = request.getfixturevalue(server)
    db(f"CREATE TABLE t (n integer, d {'interval' if server == 'pg' else 'time(6)'})")
    spans = timedelta(30, 3, 7), -timedelta(2, 3, 7), -timedelta.resolution, timedelta()
    rows = list(enumerate(spans))
    assert db.write(["n", "d"], *rows) == []
    assert db("SELECT * FROM t") == rows


def test_postgres_arrays_and_times_with_a_zone(pg):
    pg(f"ALTER DATABASE {pg.engine.url.database} SET timezone = 'Asia/Tokyo'")
    pg("CREATE TABLE t (a numeric[], b int[], c text[], d jsonb[], e timetz, f time, g interval[])")
    row = [Decimal(LONG)], np.eye(2), {"y", "x"}, [{"a": 1}, "s"], time(9), "00:30+01:00"
    assert pg.write(list("abcdefg"), (*row, [timedelta(-1)])) == []
    expected = row[0], [[1, 0], [0, 1]], ["x", "y"], row[3], time(9, tzinfo=UTC), time(23, 30)
    assert pg("SELECT * FROM t") == [(*expected, [timedelta(-1)])]


def test_an_ambiguous_date_is_refused_until_an_option_says_what_it_means(db):
    db("CREATE TABLE t (day date)")
    late = "2025-03-03T00:30+01:00"
    for value, option in (20150, "time_unit"), (20250303, "time_unit"), (late, "date_zone"):
        assert db.write(["day"], [value]) == [(value,)]
        assert option in db.errors[0]
    assert db.write(["day"], [20150], [late], time_unit="days", date_zone="offset") == []
    assert stored(db) == [(date(2025, 3, 3),)] * 2
