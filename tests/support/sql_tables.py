"""Runs statements and a SqlBolt against one database."""

import sqlalchemy as sa

from squall.connectors import SqlBolt
from squall.testing import BoltTester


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
