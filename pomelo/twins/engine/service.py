"""The description of one service that can be twinned."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pomelo.twins.engine.db import Db, Keys
from pomelo.twins.engine.operations import Api
from pomelo.twins.engine.seed_model import SeedModel
from pomelo.twins.engine.sentences import Sentences
from pomelo.twins.engine.wire import Dialect, Json


@dataclass(eq=False)
class Service:
    """All that defines a twin.

    `plant(db, seed, now)` writes a validated seed into the tables of `schema`, or raises
    `SeedError`.
    """

    name: str
    schema: str
    seed_model: type[SeedModel]
    plant: Callable[[Db, Any, float], None]
    api: Api
    sentences: Sentences = field(default_factory=Sentences)
    default_seed: Json = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)

    def open(self, image: bytes | None = None) -> Db:
        """Return a private copy of `image`, or of the empty tables."""
        empty, keys = self._layout
        return Db(image or empty, keys)

    @cached_property
    def _layout(self) -> tuple[bytes, Keys]:
        """The image of the empty tables, and the columns that identify a row of each."""
        db = Db()
        db.connection.executescript(f"PRAGMA user_version = 1; {self.schema}")
        keys = {}
        for table in db.column("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"):
            columns = db.all("SELECT name, pk FROM pragma_table_info(?) ORDER BY pk", table)
            primary = [column["name"] for column in columns if column["pk"]]
            keys[table] = tuple(primary or [column["name"] for column in columns])
        return db.connection.serialize(), keys
