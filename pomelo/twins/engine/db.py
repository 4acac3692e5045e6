"""An in-memory SQLite database whose rows are dicts and whose writes are journalled."""

import sqlite3
from collections.abc import Mapping
from typing import Any

import msgspec

from pomelo.twins.engine.words import has_words

Row = dict[str, Any]
Keys = Mapping[str, tuple[str, ...]]

MAX_PAGES = 65_536  # 256 MiB

sqlite3.register_converter("JSON", msgspec.json.decode)
sqlite3.register_converter("BOOL", lambda raw: raw != b"0")


class Db:
    """One twin's tables.

    Columns declared `JSON TEXT` hold lists and dicts, and `BOOL` ones booleans. SQLite's `lower`
    knows only ASCII, so SQL here also has `casefold`, and `has_words` for searches.

    Write through `insert`, `update` and `delete` only: they keep the journal, which is how a
    sentence sees a row that was written and then taken back.
    """

    def __init__(self, image: bytes | None = None, keys: Keys | None = None) -> None:
        self.connection = sqlite3.connect(
            ":memory:", isolation_level=None, check_same_thread=False, detect_types=sqlite3.PARSE_DECLTYPES
        )
        if image:
            self.connection.deserialize(image)
        self.connection.execute(f"PRAGMA max_page_count = {MAX_PAGES}")
        self.connection.create_function("casefold", 1, _casefold, deterministic=True)
        self.connection.create_function("has_words", 2, has_words, deterministic=True)
        self.keys = keys or {}
        self.journal: list[Row] | None = None

    def __del__(self) -> None:
        self.connection.close()

    def all(self, sql: str, *params: Any) -> list[Row]:
        cursor = self.connection.execute(sql, params)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor]

    def one(self, sql: str, *params: Any) -> Row | None:
        """Return the first row of a query, or None."""
        rows = self.all(f"{sql} LIMIT 1", *params)
        return rows[0] if rows else None

    def column(self, sql: str, *params: Any) -> list[Any]:
        return [values[0] for values in self.connection.execute(sql, params)]

    def value(self, sql: str, *params: Any) -> Any:
        """Return the first column of the first row, or None."""
        values = self.connection.execute(sql, params).fetchone()
        return values[0] if values else None

    def rows(self, table: str, /, **where: Any) -> list[Row]:
        """Return the rows with these values, oldest first."""
        return self.all(f"SELECT * FROM {table} WHERE {_equal(where)} ORDER BY rowid", *where.values())

    def find(self, table: str, /, **where: Any) -> Row | None:
        """Return a row with these values, or None."""
        return self.one(f"SELECT * FROM {table} WHERE {_equal(where)}", *where.values())

    def get(self, table: str, /, **where: Any) -> Row:
        """Return a row with these values that is known to exist."""
        row = self.find(table, **where)
        if row is None:
            raise LookupError(f"no row of {table} has {where}")
        return row

    def count(self, table: str, /, **where: Any) -> int:
        return int(self.value(f"SELECT count(*) FROM {table} WHERE {_equal(where)}", *where.values()))

    def insert(self, table: str, /, **values: Any) -> int:
        """Add a row and return its rowid."""
        columns = '", "'.join(values)
        marks = ", ".join("?" * len(values))
        sql = f'INSERT INTO {table} ("{columns}") VALUES ({marks})'
        rowid = self.connection.execute(sql, _stored(values)).lastrowid or 0
        if self.journal is not None:
            self._note(table, None, self.get(table, rowid=rowid))
        return rowid

    def create(self, table: str, /, **values: Any) -> Row:
        """Add a row and return it, defaults included."""
        return self.get(table, rowid=self.insert(table, **values))

    def update(self, table: str, row: Row, /, **values: Any) -> Row:
        """Change the row that has `row`'s primary key, and return it as it now is."""
        key = {name: row[name] for name in self.keys[table]}
        before = self.get(table, **key)
        changed = {name: value for name, value in values.items() if before[name] != value}
        if changed:
            columns = ", ".join(f'"{name}" = ?' for name in changed)
            sql = f"UPDATE {table} SET {columns} WHERE {_equal(key)}"
            self.connection.execute(sql, [*_stored(changed), *key.values()])
            self._note(table, before, before | changed)
        return before | changed

    def delete(self, table: str, /, **where: Any) -> int:
        """Remove the rows with these values and return how many there were."""
        rows = self.rows(table, **where)
        self.connection.execute(f"DELETE FROM {table} WHERE {_equal(where)}", list(where.values()))
        for row in rows:
            self._note(table, row, None)
        return len(rows)

    def tables(self, schema: str = "main") -> dict[str, list[Row]]:
        """Return each table's rows. A table whose name begins with `_` is private, and left out."""
        return {table: self.rows(f"{schema}.{table}") for table in self.keys if not table.startswith("_")}

    def _note(self, table: str, before: Row | None, after: Row | None) -> None:
        if self.journal is not None and not table.startswith("_"):
            self.journal.append({"table": table, "before": before, "after": after})


def _casefold(text: str | None) -> str:
    return (text or "").casefold()


def _equal(where: Row) -> str:
    return " AND ".join(f"[{name}] IS ?" for name in where) or "1"


def _stored(values: Row) -> list[Any]:
    """Return the values as SQLite takes them, with lists and dicts as JSON text."""
    stored = []
    for value in values.values():
        if isinstance(value, dict | list):
            value = msgspec.json.encode(value).decode()
        stored.append(value)
    return stored
