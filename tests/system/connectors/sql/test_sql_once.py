"""SqlBolt with checkpoints. Its tables have no unique key, so a repeated row would show."""

import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from sinks import crash, crashes, job, run
from sql_tables import Db
from squall.connectors import SqlBolt
from squall.connectors.sink import Rows
from squall.connectors.sql.insert import Insert
from squall.connectors.sql.markers import Marker
from squall.sdk.options import Feed
from squall.state import Transaction
from squall.stream.errors import SquallError

TABLE = "CREATE TABLE t (n integer CHECK (n >= 0))"
VALUES = [-n if n % 9 == 4 else f"é\0{n}" if n % 25 == 7 else n for n in range(100)]
GOOD = [each for each in VALUES if type(each) is int and each >= 0]
BAD = sorted(((each,) for each in VALUES if each not in GOOD), key=repr)
FEED = Feed("read", "default", ["n"], None)


def saving(db, values=VALUES, **options):
    return job(SqlBolt, values, **{"url": db.url, "table": "t", "batch_size": 7, **options})


def stored(db):
    return sorted(n for (n,) in db("SELECT n FROM t"))


def letters(cluster):
    return sorted(cluster.dead_letters("save"), key=repr)


def test_rows_wait_for_the_commit_unless_the_sink_is_eager(db):
    db(TABLE)
    with saving(db, [1, -1], interval=5) as cluster:
        run(cluster, 4)
        assert stored(db) == []
        cluster.advance(6)
        assert stored(db) == [1] and letters(cluster) == [(-1,)]
    with saving(db, [2, -2], interval=5, eager=True) as cluster:
        run(cluster, 1)
        assert stored(db) == [1, 2]
        cluster.advance(5)
        assert letters(cluster) == [(-2,)]


@pytest.mark.parametrize("is_after", [False, True])
@pytest.mark.parametrize(
    ("owner", "step"),
    [(SqlBolt, "prepare"), (SqlBolt, "commit"), (Marker, "_store"), (SqlBolt, "write")],
)
def test_rows_and_dead_letters_come_once_through_crashes(db, monkeypatch, owner, step, is_after):
    db(TABLE)
    calls = crashes(monkeypatch, owner, step, is_after)
    with saving(db, par=2, interval=1.5) as cluster:
        run(cluster, 22)
        assert len(calls) > 5
        assert stored(db) == GOOD and letters(cluster) == BAD


def test_the_number_of_tasks_may_change_while_output_is_unwritten(db, tmp_path):
    db(TABLE)
    for par in 3, 1, 4:
        cluster = saving(db, state=tmp_path / "state", par=par, interval=2)
        for each in cluster.instances("save")[::2]:
            each.commit = lambda *_: None
        run(cluster, 3)
        crash(cluster)
    with saving(db, state=tmp_path / "state", par=2) as cluster:
        run(cluster, 10)
        assert stored(db) == GOOD and letters(cluster) == BAD


def test_a_cleared_state_skips_nothing(db):
    db(TABLE)
    for _ in range(2):
        with saving(db, [1]) as cluster:
            run(cluster, 1)
    assert stored(db) == [1, 1]


def test_a_stale_task_writes_nothing(db, monkeypatch):
    db(TABLE)
    rows = [Rows(FEED, [(each,) for each in VALUES])]
    with saving(db, par=2) as cluster:
        stale, fresh = cluster.instances("save")
        read, refused = Marker.__init__, []

        def overtaken(*arguments):
            read(*arguments)
            monkeypatch.undo()
            refused.append(fresh.write(rows, Transaction("w", 3)))

        monkeypatch.setattr(Marker, "__init__", overtaken)
        assert [stale.write(rows, Transaction("w", 3))] == refused
        assert stored(db) == GOOD and len(refused[0]) == len(BAD)
        for _ in range(2):
            assert fresh.write([Rows(FEED, [(100,)])], Transaction("w", 4)) == {}
        with pytest.raises(SquallError, match="checkpoint 4, and this task is at 3"):
            stale.write(rows, Transaction("w", 3))
        fresh.write([Rows(FEED, [(101,)])], Transaction("W", 1))
    assert stored(db) == [*GOOD, 100, 101]


def test_a_commit_whose_answer_is_lost_is_not_repeated(db, monkeypatch):
    db(TABLE)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with saving(db) as cluster:
        dialect, calls = cluster.instances("save")[0]._writer._engine.dialect, []
        commit = dialect.do_commit

        def loses_some(connection):
            commit(connection)
            calls.append(connection)
            if len(calls) % 5 == 0:
                raise sa.exc.OperationalError("COMMIT", (), OSError(), connection_invalidated=True)

        dialect.do_commit = loses_some
        run(cluster, 10)
        assert stored(db) == GOOD and letters(cluster) == BAD and len(calls) > 20


def test_an_eager_sink_goes_on_after_an_outage_between_two_transactions(db, monkeypatch):
    db(TABLE)
    insert, calls = Insert.run, []

    def is_away_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise sa.exc.OperationalError("INSERT", (), OSError(), connection_invalidated=True)
        insert(*arguments)

    monkeypatch.setattr(Insert, "run", is_away_once)
    with saving(db, list(range(10)), eager=True) as cluster:
        run(cluster, 1)
    assert stored(db) == list(range(10)) and len(calls) == 3


@pytest.mark.parametrize("kind", ["deferred", "rollback"])
def test_constraints_that_end_the_transaction(request, tmp_path, monkeypatch, kind):
    if kind == "deferred":
        db = request.getfixturevalue("pg")
        db("CREATE TABLE p (n integer PRIMARY KEY); INSERT INTO p SELECT generate_series(0, 99)")
        db("CREATE TABLE t (n integer REFERENCES p DEFERRABLE INITIALLY DEFERRED)")
    else:
        db = Db(f"sqlite:///{tmp_path}/db")
        db("CREATE TABLE t (n integer)")
        action = "BEGIN SELECT RAISE(ROLLBACK, 'no'); END"
        db(f"CREATE TRIGGER no AFTER INSERT ON t WHEN new.n < 0 {action}")
    calls = crashes(monkeypatch, Insert, "run", is_after=False, calls=range(5, 200, 17))
    with saving(db) as cluster:
        run(cluster, 15)
        assert len(calls) > 50
        assert stored(db) == GOOD and letters(cluster) == BAD


def test_behind_pgbouncer(pg, database, ports, monkeypatch):
    pg(TABLE)
    crashes(monkeypatch, SqlBolt, "write", is_after=True)
    with database.pooled(ports.reserve()) as url, saving(pg, url=url, par=2) as cluster:
        run(cluster, 12)
        assert stored(pg) == GOOD and letters(cluster) == BAD


def test_streams_with_other_fields_and_their_refusals_keep_their_places(db):
    db("CREATE TABLE t (n integer CHECK (n >= 0), m integer)")
    other = Feed("gone", "default", ["m", "n"], None)
    batches = [Rows(FEED, [(1,)]), Rows(other, [(0, -2), (0, 3)]), Rows(FEED, [(-4,), (5,)])]
    with saving(db) as cluster:
        for _ in range(2):
            assert set(cluster.instances("save")[0].write(batches, Transaction("w", 1))) == {1, 3}
    assert db("SELECT * FROM t") == [(1, None), (3, 0), (5, None)]


@pytest.mark.parametrize("server", ["pg", pytest.param("mariadb", marks=pytest.mark.heavy)])
def test_without_the_right_to_its_markers_it_does_not_start(server, request):
    db = request.getfixturevalue(server)
    db(TABLE)
    user = f"writer_{db.engine.url.database}"
    who = user if server == "pg" else f"{user}@'127.0.0.1'"
    db(f"CREATE USER {who}")
    db(f"GRANT SELECT, INSERT ON t TO {who}")
    url = sa.make_url(db.url).set(username=user).render_as_string(hide_password=False)

    def is_refused():
        with pytest.raises(SquallError, match=r"squall_sink_markers .* eager=True"):
            saving(db, url=url)

    is_refused()
    page = (Path(__file__).parents[4] / "docs/sql.md").read_text()
    script = page.partition("```sql")[2].partition("```")[0].replace("TO squall", f"TO {who}")
    for statement in script.split(";")[:-1]:
        db(statement)
    db(f"REVOKE DELETE ON squall_sink_refusals FROM {who}")
    is_refused()
    with saving(db, [1], url=url, eager=True) as cluster:
        run(cluster, 1)
    db(f"GRANT DELETE ON squall_sink_refusals TO {who}")
    with saving(db, url=url) as cluster:
        run(cluster, 10)
    assert stored(db) == sorted([1, *GOOD])


def test_much_output_brings_the_checkpoint_forward(tmp_path, monkeypatch):
    db = Db(f"sqlite:///{tmp_path}/db")
    db(TABLE)
    monkeypatch.setattr("squall.connectors.sink._MAX_WAITING_ROWS", 25)
    with saving(db, list(range(100)), interval=60) as cluster:
        cluster.next_tuple("read", 2)
        assert stored(db) == []
        cluster.next_tuple("read")
        assert stored(db) == list(range(30))
