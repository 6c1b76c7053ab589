from decimal import Decimal

from sqlalchemy.dialects import mysql

from squall.connectors.sql.times import TimeReader
from squall.connectors.sql.values import ColumnConverter


def test_mysqls_own_json_type_refuses_a_number_that_it_would_round():
    """The tests' MariaDB has no such type."""
    column, refused = ColumnConverter("j", mysql.JSON(), True, "mysql", TimeReader()), {}
    good = [Decimal("19.90"), 0.1 + 0.2, 2**64 - 1, "9007199254740993.01"]
    values = [good, {"a": Decimal("9007199254740993.01")}, [2**64 + 1]]
    text = '[19.90,0.30000000000000004,18446744073709551615,"9007199254740993.01"]'
    assert column.convert(values, refused)[0] == text
    assert list(refused) == [1, 2] and "would round 9007199254740993.01" in refused[1]
