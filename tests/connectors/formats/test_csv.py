"""CSV as people and spreadsheets save it."""

from datetime import date, datetime
from decimal import Decimal

import pytest

CLEAN = 'shop,note,cents\nKöln,"a, ""b""\nc",12\nOslo,,7\n'
RECORDS = [
    {"shop": "Köln", "note": 'a, "b"\nc', "cents": "12"},
    {"shop": "Oslo", "note": "", "cents": "7"},
]
SEMICOLONS = 'shop;note;cents\r\nKöln;"a, ""b""\nc";12\r\nOslo;;7'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t").encode("utf-16"),
        SEMICOLONS.replace("\r\n", "\r"),
        f"sep=;\r\n{SEMICOLONS}",
        f"Sales in March\n{CLEAN}",
        f"Sales, March\n\n{CLEAN}",
        f"Sales;;\r\nExported;2025-03-01;\r\n;;\r\n{SEMICOLONS}\r\n;;\r\n",
        f"# made by hand, on Monday\n{CLEAN}",
        "\n" + CLEAN.replace("12\n", "12\n\n,,\n  \n"),
        CLEAN.replace("cents", "cents,,").replace("12", "12,,").replace("7", "7,,"),
        CLEAN.replace("Oslo", "shop,note,cents\nOslo"),
        'shop, note, cents\nKöln, "a, ""b""\nc", 12\nOslo, , 7\n',
    ],
)
def test_it_reads_like_a_clean_file(read, reading, data):
    assert read(data) == RECORDS
    assert not reading.letters()


@pytest.mark.parametrize(
    ("data", "options", "records"),
    [
        ("name\nAnn\nBo;b\nCy\n", {}, [{"name": "Ann"}, {"name": "Bo;b"}, {"name": "Cy"}]),
        ("word\na\nword\n", {}, [{"word": "a"}, {"word": "word"}]),
        (",n\n0,5\n", {}, [{"column_1": "0", "n": "5"}]),
        ("a;b\n1,5;2,5\n", {}, [{"a": "1,5", "b": "2,5"}]),
        ("a,b\n", {}, []),
        ("", {}, []),
        ('size,n\n5" disk,1\n', {}, [{"size": '5" disk', "n": "1"}]),
        ("1,2\n", {"columns": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ("x,y,z\nid,2024\nA,5\n", {"header_line": 2}, [{"id": "A", "2024": "5"}]),
        ("a,a\n1,2\n", {"header_line": 1, "columns": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ("ö,b\nä,2\n".encode("cp1252"), {"encoding": "cp1252"}, [{"ö": "ä", "b": "2"}]),
        ("a,b,c\n1,2,3\n", {"fields": ["c", "a"]}, [["3", "1"]]),
    ],
)
def test_unusual_tables(read, reading, data, options, records):
    assert read(data, **options) == records
    assert not reading.letters()


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        ("a,b;c\nd,e;f\n", {}, "may be ',' or ';'. Set the option delimiter"),
        ("Oslo,12\nKöln,7\n", {}, "line 1 may be the header or a record"),
        ("a,b\nc,d,e,f\ng,h,i,j\n", {}, "line 1 may be a title or the header"),
        ("a,b,,,\nc,d,e,f,g\n", {}, "it names 2 of 5 columns"),
        ("Names\n\nname\nAnn\n", {}, "line 1 may be a title or the header"),
        ("Sales, March\n\na,b\nc,1\n", {}, "line 1 may be a title or the header"),
        ("a,b,a\n1,2,3\n", {}, "two columns named 'a'"),
        ("ö,b\n1,2\n".encode("cp1252"), {}, "Set the option encoding"),
        ("a,b\n1,2\n", {"types": {"c": "int"}}, "its columns are ['a', 'b']"),
        ("a,b\n1,2\n", {"fields": ["c"]}, "its columns are ['a', 'b']"),
    ],
)
def test_what_is_ambiguous_is_not_read_and_fails_the_job(read, reading, data, options, said):
    assert read(data, **options) == []
    (reason,) = reading.reasons()
    assert said in reason and "a.csv" in reason and reading.errors()[0] == reason


@pytest.mark.parametrize(
    ("totals", "kept", "refused"), [(None, 2, 1), ("skip", 2, 0), ("keep", 3, 0)]
)
def test_a_row_of_totals_is_not_silently_counted(read, reading, totals, kept, refused):
    records = read("shop,note,n\nTotal,petrol,1\nOslo,,2\nTotal,,3\n", totals=totals)
    assert (len(records), len(reading.letters())) == (kept, refused)


def test_the_next_run_reads_a_file_once_an_option_has_settled_it(read, reading):
    assert read("a,b;c\nd,e;f\n") == []
    assert read("a,b;c\nd,e;f\n", delimiter=";") == [{"a,b": "d,e", "c": "f"}]


def test_a_bad_row_is_a_dead_letter_with_its_file_and_line(read, reading, tmp_path):
    data = b'Title\na,b\n"x\ny",1\n2\n3,4,5\n"6"x,7\n\xfc,8\n9,"10\n11,12\n'
    assert read(data) == [{"a": "x\ny", "b": "1"}, {"a": "11", "b": "12"}]
    path = str(tmp_path / "a.csv")
    texts = ["2", "3,4,5", '"6"x,7', r"\xfc,8", '9,"10']
    assert reading.letters() == [(text, line, path) for line, text in enumerate(texts, 5)]
    assert f"line 5 of {path}: there are 2 columns, and it has 1." in reading.reasons()[0]


@pytest.mark.parametrize(
    ("kind", "cell", "decimal", "value"),
    [
        ("int", "12", None, 12),
        ("int", "12.0", None, 12),
        ("int", "1 234", None, 1234),
        ("int", "1.234", ",", 1234),
        ("int", "", None, None),
        ("float", "1,5", None, 1.5),
        ("float", "1.5", None, 1.5),
        ("float", "0.125", None, 0.125),
        ("float", "1,234.5", None, 1234.5),
        ("float", "1.234", ".", 1.234),
        ("decimal", "-1.234,50", None, Decimal("-1234.50")),
        ("bool", "TRUE", None, True),
        ("date", "2025-03-01", None, date(2025, 3, 1)),
        ("%d.%m.%Y", "01.03.2025", None, date(2025, 3, 1)),
        ("datetime", "2025-03-01 10:00", None, datetime(2025, 3, 1, 10)),
        ("float", "1.234", None, "may be 1.234 or 1234. Set the option decimal"),
        ("int", "1,234", None, "may be 1.234 or 1234"),
        ("float", "1.5", ",", "is not a number"),
        ("int", "1_0", None, "is not a number"),
        ("int", "1.5", None, "is not a whole number"),
        ("int", "1.23E+15", None, "is not a whole number with all its digits"),
        ("date", "01/03/2025", None, "Give its format"),
    ],
)
def test_types(read, reading, kind, cell, decimal, value):
    records = read(f"id;x\n007;{cell}\n", types={"x": kind}, decimal=decimal)
    if isinstance(value, str):
        assert not records and value in reading.reasons()[0] and repr(cell) in reading.reasons()[0]
    else:
        assert records == [{"id": "007", "x": value}] and type(records[0]["x"]) is type(value)
