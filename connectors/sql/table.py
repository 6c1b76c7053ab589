"""A table as the database describes it."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from squall.connectors.sql.values import MYSQL, NumericAffinity
from squall.sdk.options import OptionError

_SQLITE_TYPES = sa.text("SELECT name, upper(type) FROM pragma_table_info(:name, :schema)")
_THE_TABLE = "table_schema = coalesce(:schema, database()) AND table_name = :name"
_MYSQL_COLLATIONS = sa.text(
    f"SELECT column_name, collation_name FROM information_schema.columns WHERE {_THE_TABLE}"
)
_MYSQL_ENGINE_WITHOUT_TRANSACTIONS = sa.text(
    "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) "
    f"WHERE {_THE_TABLE} AND transactions = 'NO'"
)
_MARIADB_CHECKS = sa.text(
    "SELECT constraint_name, check_clause FROM information_schema.check_constraints "
    "WHERE constraint_schema = coalesce(:schema, database()) AND table_name = :name"
)


def _match(name: str, known: Sequence[str]) -> str | None:
    """Find a name among those known. Case matters only if two of them differ in nothing else."""
    alike = [each for each in known if each.lower() == name.lower()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def reflect(connection: sa.Connection, name: str, schema: str | None) -> "Table":
    inspector = sa.inspect(connection)
    known = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    found = _match(name, known)
    if not found and not schema and "." in name:
        prefix, _, rest = name.partition(".")
        if found_schema := _match(prefix, inspector.get_schema_names()):
            return reflect(connection, rest, found_schema)
    if not found:
        others = f"It has: {', '.join(sorted(known)[:20])}" if known else "It has none"
        raise OptionError(f"There is no table {name} in {connection.engine.url}. {others}")
    return Table(connection, found, schema)


class Table:
    def __init__(self, connection: sa.Connection, name: str, schema: str | None) -> None:
        inspector = sa.inspect(connection)
        self.name, self.schema, self.dialect = name, schema, inspector.dialect.name
        self.columns = {each["name"]: each for each in inspector.get_columns(name, schema)}
        self.primary = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        # In SQLite, only an automatic index reliably shows a UNIQUE in a column's definition.
        indexes = inspector.get_indexes(name, schema, include_auto_indexes=True)
        unique = [
            [str(column) for column in each["column_names"]]
            for each in indexes
            if each["unique"]
            and not any(k.endswith("where") for k in each.get("dialect_options", {}))
        ]
        self.keys = [each for each in (self.primary, *unique) if each]
        self.caseless: dict[str, str] = {}  # the collations of the columns that ignore case
        self._engine_without_rollback: str | None = None
        for column in self.columns.values():
            column["type"] = _base_type(column["type"])
        if self.dialect == "sqlite":
            self._inspect_sqlite(connection)
        if self.dialect in MYSQL:
            self._inspect_mysql(connection)

    def _inspect_sqlite(self, connection: sa.Connection) -> None:
        """SQLAlchemy reports every type that it does not know as NUMERIC."""
        table = {"name": self.name, "schema": self.schema or "main"}
        for name, declared in connection.execute(_SQLITE_TYPES, table):
            column = self.columns[name]
            if type(column["type"]) is sa.NUMERIC and not declared.startswith(("NUM", "DEC")):
                column["type"] = NumericAffinity()

    def _inspect_mysql(self, connection: sa.Connection) -> None:
        table = {"name": self.name, "schema": self.schema}
        self._engine_without_rollback = connection.scalar(_MYSQL_ENGINE_WITHOUT_TRANSACTIONS, table)
        for name, collation in connection.execute(_MYSQL_COLLATIONS, table):
            if collation and collation.endswith("_ci"):
                self.caseless[name] = collation
        if getattr(connection.dialect, "is_mariadb", False):
            # Its JSON is LONGTEXT with a check that has the column's name.
            for name, clause in connection.execute(_MARIADB_CHECKS, table):
                if name in self.columns and clause.startswith("json_valid("):
                    self.columns[name]["type"] = sa.JSON()

    def check_rollback(self) -> None:
        if engine := self._engine_without_rollback:
            raise OptionError(
                f"The table {self.name} uses the engine {engine}, which cannot roll back, so one "
                "bad row would duplicate others. Change it with ALTER TABLE ... ENGINE = InnoDB."
            )

    def column(self, name: str) -> str:
        if found := _match(name, list(self.columns)):
            return found
        raise OptionError(
            f"The table {self.name} has no column {name}. It has: {', '.join(self.columns)}. "
            "The option `columns` says which fields to write, and where."
        )

    def has_default(self, name: str) -> bool:
        """Whether a row may leave the column out, which then gets NULL or some other value."""
        column = self.columns[name]
        is_row_id = self.dialect == "sqlite" and self.primary == [name]
        return bool(
            column["nullable"]
            or column["default"] is not None
            or any(map(column.get, ["autoincrement", "computed", "identity"]))
            or (is_row_id and isinstance(column["type"], sa.Integer))
        )


def _base_type(kind: Any) -> Any:
    return _base_type(kind.data_type) if isinstance(kind, postgresql.DOMAIN) else kind
