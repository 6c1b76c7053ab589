"""SqlSpout, and SqlBolt with whole records, against real databases."""

import pytest

from records_read import UNTIL_DONE, Reading
from sinks import job, run
from squall.connectors import SqlBolt, SqlSpout
from squall.connectors.sql import polling, spout
from squall.stream.errors import SquallError

SLOW = {"topology.checkpoint.interval.secs": 10}


@pytest.fixture
def reading(tmp_path, monkeypatch):
    monkeypatch.setattr(spout, "_PAGE_ROWS", 4)
    made = Reading(tmp_path, SqlSpout)
    yield made
    made.stop()


def insert(db, *rows):
    db(f"INSERT INTO t VALUES {', '.join(map(repr, rows))}".replace("None", "NULL"))


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n)", ", PRIMARY KEY (word, n)"])
def test_a_table_is_read_once_through_crashes(db, reading, key):
    db(f"CREATE TABLE t (word varchar(9), n int{key})")
    words = ["a", "A", "b", "B", "c" if "word" in key else None]
    rows = [(words[n % 5], n if key else n // 10) for n in range(40)]
    insert(db, *rows)
    options = {"url": db.url, "table": "T", "columns": ["word", "n"]}
    for par in 2, 1:
        cluster = reading.start(SLOW, par=par, **options).cluster
        cluster.next_tuple("read", 1)
        cluster.advance(10)
        cluster.next_tuple("read", 2)
        cluster.restart("read")
    assert 0 < len(reading.records) < 40
    reading.start(UNTIL_DONE, **options).read()
    assert sorted(map(tuple, reading.records), key=repr) == sorted(rows, key=repr)
    assert reading.is_finished and reading.start(**options).read() == []


def test_polling_reads_ties_and_changed_rows_once(db, reading):
    db("CREATE TABLE t (id int PRIMARY KEY, day date, note text)")
    insert(db, *[(n, f"2025-03-0{1 + n // 110}", "") for n in range(100, 130)])
    options = {"url": db.url, "table": "t", "columns": ["id"], "poll_by": "day", "overlap_rows": 1}
    assert reading.start(**options).read() == list(range(100, 130))
    insert(db, (1, "2025-03-02", ""), (2, "2025-03-03", ""))
    db("UPDATE t SET note = 'only this' WHERE id = 129")
    db("UPDATE t SET day = '2025-03-04' WHERE id = 100")
    assert reading.start(**options).read() == [1, 2, 100]
    assert reading.read(12) == [] and not reading.letters()
    assert len(reading.cluster.instances("read")[0].snapshot()["table"]["hashes"]) <= 8 * 8


def test_a_row_that_changes_twice_within_a_second_is_read_as_it_ends_up(db, reading):
    db("CREATE TABLE t (id int PRIMARY KEY, changed int, n int)")
    insert(db, (1, 1_700_000_000, 1))
    reading.start(url=db.url, table="t", columns=["n"], poll_by="changed").cluster.next_tuple(
        "read"
    )
    db("UPDATE t SET n = 2")
    reading.read()
    assert reading.records == [2]


def test_a_transaction_that_commits_long_after_later_ones_is_read(db, reading, monkeypatch):
    if "sqlite" in db.url:
        pytest.skip("SQLite has one writer at a time")
    monkeypatch.setattr(polling, "_MAX_UNSETTLED", 20)
    db("CREATE TABLE t (id int PRIMARY KEY, n int)")
    options = {"url": db.url, "table": "t", "columns": ["id"], "poll_by": "id", "overlap_rows": 1}
    with db.engine.begin() as slow:
        slow.exec_driver_sql("INSERT INTO t VALUES (1, 0)")
        insert(db, *[(n, 0) for n in range(2, 12)])
        assert reading.start(**options).read() == list(range(2, 12))
        insert(db, *[(n, 0) for n in range(12, 50)])
        assert reading.start(**options).read() == list(range(12, 26))
    reading.read(12)
    assert sorted(reading.records) == list(range(1, 50)) and not reading.letters()


def test_a_row_with_an_old_value_is_read_or_else_reported(db, reading):
    db("CREATE TABLE t (at_time int, n int)")
    insert(db, *[(10 * n, 0) for n in range(1, 40)])
    reading.start(url=db.url, table="t", poll_by="at_time", overlap_rows=8).read()
    insert(db, (355, 0), (390, 0), (5, 0), (None, 0))
    assert reading.read(12) == [{"at_time": 355, "n": 0}, {"at_time": 390, "n": 0}]
    nulls, late = reading.reasons()
    assert "at_time is NULL" in nulls and "There are 1." in late
    db("DELETE FROM t")
    reading.read(12)
    assert "started over" in reading.reasons()[2]


def test_each_job_reads_the_rows_that_are_new_since_the_last(db, reading):
    db("CREATE TABLE t (id int PRIMARY KEY, n int)")
    options = {"url": db.url, "table": "t", "columns": ["id"], "poll_by": "id"}
    for ids in [], range(1, 10), range(10, 12):
        for each in ids:
            insert(db, (each, 0))
        assert reading.start(UNTIL_DONE, **options).read() == list(ids) and reading.is_finished
    with pytest.raises(SquallError, match="give the component another name"):
        reading.start(**options | {"poll_by": "n"})


def test_it_waits_for_a_database_that_is_away(db, reading):
    db("CREATE TABLE t (id int PRIMARY KEY, n int)")
    reading.start(url=db.url, table="t", columns=["id"], poll_by="id").read()
    db.stop()
    try:
        reading.read()
    finally:
        db.start()
    insert(db, (1, 0))
    assert reading.read(5) == [1] and "Waiting for" in reading.errors()[0]


@pytest.mark.parametrize("poll_by", [None, "id"])
def test_a_value_that_python_cannot_hold_is_a_dead_letter(db, reading, poll_by):
    if "mysql" in db.url:
        pytest.skip("its driver returns such a value as text")
    db("CREATE TABLE t (id int PRIMARY KEY, day date)")
    insert(db, *[(n, None) for n in range(9)])
    bad = "CAST(x'ff' AS text)" if "sqlite" in db.url else "'infinity'"
    db(f"UPDATE t SET day = {bad} WHERE id = 5")
    records = reading.start(url=db.url, table="t", poll_by=poll_by).read()
    assert [each["id"] for each in records] == [0, 1, 2, 3, 4, 6, 7, 8]
    assert reading.letters() in ([("5", "infinity")], [(b"5", b"\xff")])


def test_postgres_keys_and_times_outlast_a_restart(pg, reading):
    pg("CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz, n int)")
    add = "INSERT INTO t (at, n) SELECT clock_timestamp(), generate_series({}, {})".format
    options = {"url": pg.url, "table": "t", "columns": ["n"], "poll_by": "at", "overlap_rows": 1}
    for first in 0, 20:
        pg(add(first, first + 19))
        assert sorted(reading.start(**options).read()) == list(range(first, first + 20))


def test_the_bolt_takes_whole_records_whose_members_differ(db):
    db("CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 7, b int)")
    good = [{"id": 1, "a": 1}, {"b": 2, "id": 2}, {"id": 1, "b": 3}]
    bad = [{"id": 4, "c": 0}, "no dict", {"a": 1}, {"id": 5, "a": "no number"}]
    with job(SqlBolt, [*good, *bad], url=db.url, table="t", key="id", record_field="n") as cluster:
        run(cluster, 3)
        assert [each[0] for each in cluster.dead_letters("save")] == bad
    assert db("SELECT * FROM t") == [(1, 1, 3), (2, 7, 2)]
