"""What only MySQL does, on a real MariaDB."""

import pytest

from squall.stream.errors import SquallError

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("mode", ["", "ANSI_QUOTES,EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES"])
def test_a_server_that_is_not_strict_cuts_nothing(mariadb, mode):
    mariadb("CREATE TABLE t (s varchar(5) CHARACTER SET latin1, n integer, e enum('ok'))")
    mariadb(f"SET GLOBAL sql_mode = '{mode}'")
    bad = [("abcdefgh", 1, "ok"), ("a", 2**40, "ok"), ("a", 1, "no"), ("\N{SNOWMAN}", 1, "ok")]
    good = [("", 1, "ok"), ("a\\'de", 2**31 - 1, "ok")]
    assert mariadb.write(["s", "n", "e"], good[0], *bad, good[1]) == bad
    assert set(mariadb("SELECT * FROM t")) == set(good)


def test_a_table_that_cannot_roll_back_is_refused(mariadb):
    mariadb("CREATE TABLE t (n integer) ENGINE = MyISAM")
    with pytest.raises(SquallError, match=r"engine MyISAM.*InnoDB"):
        mariadb.bolt(["n"])


def test_a_key_that_ignores_case_is_reported_at_the_start(mariadb):
    mariadb("CREATE TABLE t (word varchar(9) PRIMARY KEY, other text) CHARSET utf8mb4")
    with mariadb.bolt(["word", "other"], key="word") as bolt:
        (error,) = bolt.cluster.errors("tested")
    assert "column word" in error and "_ci, " in error and "nopad_bin" in error
    assert mariadb.write(["word"], ["the"], ["The"]) == [("The",)]  # an insert, and no replay

    mariadb("ALTER TABLE t MODIFY word varchar(9) COLLATE utf8mb4_nopad_bin")
    assert mariadb.write(["word"], ["the"], ["The"], ["the "], key="word") == []
    assert mariadb.errors == [] and mariadb("SELECT count(*) FROM t") == [(3,)]


def test_its_own_types_take_what_others_do(mariadb):
    mariadb("CREATE TABLE t (yes boolean, b bit(1), big longblob, small tinyblob, j json)")
    fields = ["yes", "b", "big", "small", "j"]
    rows = [("true", "1", b"\xff\0", "é", "text"), ("no", False, "é", b"\x80", {"a": 1})]
    bad = ("maybe", 0, b"", b"", 1)
    assert mariadb.write(fields, *rows, bad) == [bad]
    assert mariadb("SELECT * FROM t") == [
        (0, b"\0", b"\xc3\xa9", b"\x80", '{"a":1}'),
        (1, b"\1", b"\xff\0", b"\xc3\xa9", '"text"'),
    ]


@pytest.mark.parametrize("options", [{}, {"key": "n"}])
def test_only_a_row_over_max_allowed_packet_fails(mariadb, options):
    mariadb("CREATE TABLE t (n integer PRIMARY KEY, s longtext)")
    mariadb("SET GLOBAL max_allowed_packet = 65536")
    huge = (0, "é" * 1_000_000)
    sizes = range(65_400, 65_540)  # one of their statements is exactly as long as the limit
    with mariadb.bolt(["n", "s"], **options) as bolt:
        bolt.instance.log = lambda text, _: pytest.fail(text)  # it would wait for ever
        bolt.send(huge, *[(n, "x" * n) for n in sizes], *[(n, "x" * 9000) for n in range(1, 30)])
        bolt.advance(0.1)
        acked, failed = ({n for n, _ in each} for each in (bolt.acked(), bolt.failed()))
        assert "max_allowed_packet is 65,536" in bolt.cluster.errors("tested")[0]
    assert acked >= {*range(1, 30), sizes[0]} and failed >= {0, sizes[-1]}
    assert acked == {n for (n,) in mariadb("SELECT n FROM t")}
    assert len(acked | failed) == 30 + len(sizes)
