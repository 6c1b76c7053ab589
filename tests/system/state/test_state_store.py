"""The store under keyed state, on SQLite and on a real PostgreSQL."""

import sqlite3
import threading
from contextlib import closing

import psycopg
import pytest

from squall.cluster.host.state_location import state_location_in
from squall.cluster.settings.keys import ClusterSettings, SettingError
from squall.state.store import codec
from squall.state.store.database import StateError, connect
from squall.state.store.scope import Changes, ReplacedError, Scope, TaskShare
from squall.stream import python_values, values


def put(key, value, hashed=0):
    return Changes([(key, hashed, value)])


def test_a_replaced_run_cannot_write(claim):
    old = claim(generation=(1, 1))
    old.commit(put(b"k", b"1"))
    new = claim(generation=(1, 2))
    new.commit(put(b"k", b"2"))
    with pytest.raises(ReplacedError):
        old.commit(put(b"k", b"stale"))
    with pytest.raises(ReplacedError):
        claim(generation=(1, 1))  # as its worker restarts it
    new.commit(put(b"other", b"3"))
    assert new.get([b"k", b"absent"]) == {b"k": b"2"}


def test_a_new_task_count_ends_every_old_lease_and_deals_the_keys_anew(claim):
    old = [claim(task, 2, (1, 1)) for task in range(2)]
    for number in range(6):
        old[number % 2].commit(put(b"%d" % number, b"v", number))
    new = claim(2, 3, (1, 2))
    for each in old:
        with pytest.raises(ReplacedError):
            each.commit(put(b"2", b"stale"))
    with pytest.raises(ReplacedError):
        claim(0, 2, (1, 1))
    assert list(new.scan()) == [{b"2": b"v", b"5": b"v"}]
    assert list(claim(namespace="other").scan()) == []


def test_tasks_that_start_together_all_get_their_lease(url):
    done, start = [], threading.Barrier(6)

    def run(task):
        start.wait()
        with closing(connect(url)) as database:
            Scope(database, TaskShare("t", "c", task, 6), lambda: 0).commit(put(b"%d" % task, b""))
        done.append(task)

    threads = [threading.Thread(target=run, args=[task]) for task in range(6)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert sorted(done) == list(range(6))


def test_ids_do_not_expire_while_the_topology_is_down(claim):
    now = 0
    claim(clock=lambda: now).commit(Changes(seen=[b"a"], keep_ids_secs=10))
    now = 1_000_000
    scope = claim(clock=lambda: now)
    scope.commit(Changes(seen=[b"b"], keep_ids_secs=10))
    assert scope.seen([b"a", b"c"]) == {b"a"}
    now += 12
    scope.commit(Changes(seen=[b"c"], keep_ids_secs=10))
    assert scope.seen([b"a", b"b", b"c"]) == {b"c"}


def test_many_and_long_keys_chunks_and_deletes(claim):
    scope, long = claim(), bytes(range(256)) * 100
    keys = [long, *(b"%d" % number for number in range(12_000))]
    chunks = [(long, at, serial, b"%d" % at) for serial, at in enumerate([3, 1, 9])]
    scope.commit(Changes([(key, 0, key) for key in keys], chunks=chunks))
    scope.commit(Changes(deleted=keys[2:11_000], cleared=[(long, 9, 10)]))
    kept = {key: key for key in keys[:2] + keys[11_000:]}
    assert scope.get(keys) == kept == {k: v for page in scope.scan() for k, v in page.items()}
    assert scope.chunks(long, 0, 10) == {0: b"3", 1: b"1"}


def test_a_later_format_is_refused(claim):
    claim().database.run("UPDATE squall_format SET version = 3")
    with pytest.raises(StateError, match="has format 3, and this Squall reads 2"):
        claim()


def test_format_1_gains_the_new_tables_whole_or_not_at_all_and_keeps_its_rows(claim):
    old, added = claim(), ["squall_commits", "squall_parts", "squall_dead_letters"]
    old.commit(Changes([(b"k", 0, b"v")], chunks=[(b"k", 1, 7, b"c")], seen=[b"id"]))
    database = old.database
    for table in added[:2]:  # the third stays, and so makes the first try fail part of the way
        database.run(f"DROP TABLE {table}")
    database.run("UPDATE squall_format SET version = 1")
    with pytest.raises(Exception, match="already exists"):
        claim()
    assert database.run("SELECT version FROM squall_format") == [(1,)]
    assert not database.has(added[0])

    database.run(f"DROP TABLE {added[2]}")
    new = claim()
    assert database.run("SELECT version FROM squall_format") == [(2,)]
    assert all(map(database.has, added))
    assert (new.get([b"k"]), new.chunks(b"k", 0, 2)) == ({b"k": b"v"}, {7: b"c"})
    assert new.seen([b"id"]) == {b"id"}


@pytest.mark.parametrize(
    "url", ["mysql://me:hunter2@127.0.0.1/x", "postgresql://me:hunter2@[/x", "sqlite:///relative"]
)
def test_a_wrong_url_is_named_without_its_password(url):
    with pytest.raises(StateError, match=url[:6]) as caught:
        connect(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "given"), [("127.0.0.1", None), ("10.0.0.1", None), ("10.0.0.1", "SQLite:////s")]
)
def test_a_cluster_does_not_keep_state_on_one_of_its_hosts(host, given):
    place = state_location_in(ClusterSettings(zookeeper_servers=("zk",), hostname=host))
    with pytest.raises(SettingError, match=r"topology\.state\.url: postgresql://"):
        place.url(given, "t", "c")


def test_the_hash_of_a_key_is_that_of_its_route():
    for key in ["é"], [1.0, None], [{"b": [float("inf")], "a": b"x"}], [10**25], ["\ud800"]:
        routed = values.stable_hash(values.decode(python_values.encode_line(key)))
        assert codec.hash_of(codec.keys_of([key])[0]) == routed


def test_nor_do_ids_expire_while_it_is_inactive(claim):
    now = 0
    scope = claim(clock=lambda: now)
    scope.commit(Changes(seen=[b"a"], keep_ids_secs=3600))
    now = 1_000_000
    scope.commit(Changes(seen=[b"b"], keep_ids_secs=3600))
    assert scope.seen([b"a"]) == {b"a"}


def test_a_lookup_in_postgresql_reads_only_the_rows_that_it_names(database):
    names = [b"%d" % number for number in range(20_000)]
    with closing(connect(database.url)) as connection:
        scope = Scope(connection, TaskShare("t", "c", 0, 1), lambda: 0)
        scope.commit(Changes([(name, 0, b"") for name in names], seen=names))
        counted = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        with connection.transaction():
            before = connection.run(counted)[0][0]
            assert len(scope.seen(names[:1000])) == len(scope.get(names[:1000])) == 1000
            assert connection.run(counted)[0][0] - before == 2000


def test_tasks_leave_nothing_in_a_session_that_a_pooler_shares(database, pooled):
    database.execute(f"ALTER DATABASE {database.name} SET synchronous_commit = off")
    database.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid != pg_backend_pid()"
    )
    settings = "SELECT name, setting FROM pg_settings"
    with psycopg.connect(pooled, autocommit=True) as other:
        before = other.execute(settings).fetchall()
        assert ("synchronous_commit", "off") in before
        for task in range(2):
            with closing(connect(pooled)) as connection:
                scope = Scope(connection, TaskShare("t", "c", task, 2), lambda: 0)
                for number in range(10):
                    scope.commit(Changes([(b"%d" % number, 0, b"v")], [b"%d" % (number - 1)]))
                assert scope.get([b"8", b"9"]) == {b"9": b"v"}
                assert connection.run("SHOW synchronous_commit") == [("on",)]
        assert other.execute(settings).fetchall() == before
        assert other.execute("SELECT name FROM pg_prepared_statements").fetchall() == []


def test_it_keeps_within_what_an_old_sqlite_can_do(tmp_path):
    """RETURNING came with 3.35, and more than 999 variables with 3.32."""
    statements, state = [], {b"%d" % number: b"v" for number in range(2000)}
    with closing(connect(f"sqlite:///{tmp_path}/state")) as database:
        database._connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        database._connection.set_trace_callback(statements.append)
        scope = Scope(database, TaskShare("t", "c", 0, 1), lambda: 0)
        scope.commit(Changes([(key, 0, value) for key, value in state.items()]))
        assert scope.get(list(state)) == state
    assert statements and not [each for each in statements if "RETURNING" in each]
