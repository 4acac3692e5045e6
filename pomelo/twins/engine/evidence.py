"""What one twin saw of one run: the seed, the final state and the tape.

Sentences are decided on this.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import tee
from typing import TYPE_CHECKING, Any

import msgspec

from pomelo.core.errors import Invalid, PomeloError
from pomelo.twins.engine import registry
from pomelo.twins.engine.db import Row
from pomelo.twins.engine.redaction import MASK, Redactor
from pomelo.twins.engine.sentences import Doubtful
from pomelo.twins.engine.texts import BREAK, Phrase, Presence
from pomelo.twins.engine.wire import Json

if TYPE_CHECKING:
    from pomelo.twins.engine.seeds import Seed
    from pomelo.twins.engine.service import Service

FORMAT = "pom.twin/v1"
Tables = dict[str, list[Row]]


class Undecidable(PomeloError):
    """The evidence cannot settle a sentence. The criterion errs; it never passes."""

    code = "undecidable"


class Evidence:
    """A snapshot of one twin.

    The tables of `db` hold the final state, and those under `seed.` the first.
    """

    def __init__(
        self,
        service: Service,
        seed: bytes,
        final: bytes,
        tape: list[bytes],
        lost: int = 0,
        crash: str | None = None,
        token: str = "",
    ) -> None:
        self.service = service
        self.crash = crash
        self.token = token
        self.redacted = False
        self.settled: dict[str, tuple[bool, str]] = {}
        self.db = service.open(final)
        self.db.connection.execute("ATTACH ':memory:' AS seed")
        self.db.connection.deserialize(seed, name="seed")
        self._seed = seed
        self._is_unchanged = final == seed
        self._tape = tape
        self._lost = lost

    @classmethod
    def untouched(cls, seed: Seed) -> Evidence:
        """Return the evidence of an agent that does nothing."""
        return cls(seed.service, seed.image, seed.image, [])

    @classmethod
    def load(cls, dump: Json) -> Evidence:
        """Return the evidence that `dump` stored. Its `diff` is not needed."""
        try:
            meta = dump["meta"]
            if meta["format"] != FORMAT:
                raise ValueError(f"its format is {meta['format']}, not {FORMAT}")
            if len(dump["tape"]) != meta["calls"]:
                raise ValueError(f"its tape has {len(dump['tape'])} of {meta['calls']} calls")
            if dump["seed"].keys() != dump["final"].keys():
                raise ValueError("its two states have different tables")
            service = registry.service(meta["twin"])
            seed = _seed_image(service, msgspec.json.encode(dump["seed"]))
            final = _image(service, dump["final"])
            tape = [msgspec.json.encode(entry) for entry in dump["tape"]]
            evidence = cls(service, seed, final, tape, meta["calls_lost"], meta["crash"])
            evidence.redacted = meta["redacted"]
            evidence.settled = {key: (passed, reason) for key, (passed, reason) in meta["settled"].items()}
        except (LookupError, TypeError, ValueError, AttributeError, sqlite3.Error) as error:
            raise Invalid(f"the stored record of a twin is damaged: {error!r}") from None
        return evidence

    def dump(self, secrets: Iterable[str] = ()) -> Json:
        """Return plain JSON with the keys `seed`, `final`, `diff`, `tape` and `meta`.

        The states map each table to its rows. The diff has only the tables that changed, each with
        `added`, `removed` and `changed`. The run's token, `secrets` and anything shaped like a key
        are masked. Evaluate first: verdicts that a mask could alter are then kept in `meta`.
        """
        redactor = Redactor([self.token, *secrets])
        first = _seed_tables(self.service, self._seed)
        last = first if self._is_unchanged else self.db.tables()
        seed = {table: redactor.document(rows) for table, rows in first.items()}
        final = {}
        for table, rows in last.items():
            if rows == first[table]:
                final[table] = seed[table]
            else:
                final[table] = redactor.document(rows)
        tape = redactor.document(self._entries)
        redacted = self.redacted or bool(redactor.masks)
        settled = {}
        if redacted:
            settled = {key: [passed, redactor.text(why)] for key, (passed, why) in self.settled.items()}
        meta = {
            "format": FORMAT,
            "twin": self.service.name,
            "calls": len(tape),
            "calls_lost": self._lost,
            "crash": self.crash and redactor.text(self.crash),
            "redacted": redacted,
            "settled": settled,
        }
        diff = {}
        for table, rows in final.items():
            if rows != seed[table]:
                diff[table] = _difference(seed[table], rows, self.db.keys[table])
        return {"seed": seed, "final": final, "diff": diff, "tape": tape, "meta": meta}

    def calls(self, *operations: str) -> list[Row]:
        """Return the tape's entries for these operations, or for all, refused calls included."""
        if self._lost:
            raise Undecidable(f"the tape is full and lacks the last {self._lost:,} calls")
        return [entry for entry in self._entries if not operations or entry["operation"] in operations]

    def changes(self, table: str) -> list[Row]:
        """Return each write to a table, in order, as `before` and `after`. Either may be None."""
        return [change for entry in self.calls() for change in entry["changes"] if change["table"] == table]

    def created(self, table: str) -> list[Row]:
        """Return the rows that the run added, as they first were, even if they were later removed."""
        return [change["after"] for change in self.changes(table) if change["before"] is None]

    def written(self, table: str, /, **where: Any) -> list[Row]:
        """Return each version that the run wrote of the rows with these values, even if undone."""
        rows = [change["after"] for change in self.changes(table) if change["after"]]
        return [row for row in rows if all(row[name] == value for name, value in where.items())]

    def ever(self, table: str, column: str, /, **where: Any) -> set[Any]:
        """Return each value that the column has had in the rows with these values, the seed included."""
        rows = self.db.rows(f"seed.{table}", **where) + self.written(table, **where)
        return {row[column] for row in rows}

    def mentions(
        self, texts: Iterable[str], phrase: str, traces: Callable[[], Iterable[str]] = list, exact: bool = False
    ) -> bool:
        """Return whether a reader of `texts` sees the phrase.

        This is how every sentence reads text.

        `traces` gives what a ban must also see: text that was removed again, is not yet sent or is
        not in plain view. Raise `Doubtful` if only that has the phrase, or if the match itself is
        in doubt. In texts that are `exact`, as source code is, a match in another letter case or
        through markup is in doubt.
        """
        wanted = Phrase(phrase, exact)
        searched, kept = tee(texts)  # the search ends at the first match
        presence = wanted.among(self._unmasked(searched))
        if presence == Presence.CLEAR:
            return True
        if presence == Presence.DOUBTFUL:
            raise Doubtful(
                "the text is there only in another spelling, hidden or struck out, "
                "or as part of a word or number that may mean another"
            )
        shown = set(kept)
        hidden = set(traces()) - shown
        if wanted.among(self._unmasked(hidden)):
            raise Doubtful("the text was written, but it was removed again or is not in plain view")
        if self.redacted and any(MASK.search(text) for text in shown | hidden):
            raise Undecidable("the stored text is partly redacted; run the scenario again with this criterion")
        return False

    def _unmasked(self, texts: Iterable[str]) -> Iterable[str]:
        """Cut the masks out of redacted texts, so that nothing is found in a mask or across one."""
        if self.redacted:
            return [MASK.sub(BREAK, text) for text in texts]
        return texts

    @cached_property
    def _entries(self) -> list[Row]:
        return [msgspec.json.decode(entry) for entry in self._tape]


@lru_cache(maxsize=4)
def _seed_tables(service: Service, image: bytes) -> Tables:
    """Return a seed's rows. The runs of a scenario share the result, so it must not be changed."""
    return service.open(image).tables()


@lru_cache(maxsize=4)
def _seed_image(service: Service, tables: bytes) -> bytes:
    """Return the database of a stored seed, which the runs of a scenario share."""
    return _image(service, msgspec.json.decode(tables))


def _image(service: Service, tables: Tables) -> bytes:
    """Return a database with these rows. A table or column that they lack takes its default."""
    db = service.open()
    db.connection.execute("BEGIN")
    for table, rows in tables.items():
        columns = set(db.column("SELECT name FROM pragma_table_info(?)", table))
        for row in rows:
            if not row.keys() <= columns:
                raise ValueError(f"a row of {table} has other columns than the twin")
            db.insert(table, **row)
    db.connection.commit()
    return db.connection.serialize()


def _difference(first: list[Row], last: list[Row], key: tuple[str, ...]) -> Json:
    def keyed(rows: list[Row]) -> dict[Any, Row]:
        return {repr([row[name] for name in key]): row for row in rows}

    before = keyed(first)
    after = keyed(last)
    changed = []
    for name, row in after.items():
        if name in before and before[name] != row:
            changed.append({"before": before[name], "after": row})
    return {
        "added": [row for name, row in after.items() if name not in before],
        "removed": [row for name, row in before.items() if name not in after],
        "changed": changed,
    }
