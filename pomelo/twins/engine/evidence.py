"""What one twin saw of one run: the seed, the final state and the tape. Sentences are decided on this."""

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
    """A snapshot. In `db`, tables hold the final state, and the same tables under `seed.` the first."""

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
        """What an agent that does nothing leaves."""
        return cls(seed.service, seed.image, seed.image, [])

    @classmethod
    def load(cls, dump: Json) -> Evidence:
        """The evidence that `dump` stored. Its `diff` is not needed."""
        try:
            meta = dump["meta"]
            if meta["format"] != FORMAT:
                raise ValueError(f"its format is {meta['format']}, not {FORMAT}")
            if len(dump["tape"]) != meta["calls"]:
                raise ValueError(f"its tape has {len(dump['tape'])} of {meta['calls']} calls")
            if dump["seed"].keys() != dump["final"].keys():
                raise ValueError("its two states have different tables")
            service = registry.service(meta["twin"])
            seed, final = _image(service, dump["seed"]), _image(service, dump["final"])
            tape = [msgspec.json.encode(entry) for entry in dump["tape"]]
            evidence = cls(service, seed, final, tape, meta["calls_lost"], meta["crash"])
            evidence.redacted = meta["redacted"]
            evidence.settled = {key: (passed, reason) for key, (passed, reason) in meta["settled"].items()}
        except (LookupError, TypeError, ValueError, AttributeError, sqlite3.Error) as error:
            raise Invalid(f"the stored record of a twin is damaged: {error!r}") from None
        return evidence

    def dump(self, secrets: Iterable[str] = ()) -> Json:
        """Plain JSON with the keys `seed`, `final`, `diff`, `tape` and `meta`; `load` needs all but `diff`.

        The states map each table to its rows. The diff has only the tables that changed, each with
        `added`, `removed` and `changed`. The run's token, `secrets` and anything shaped like a key are
        masked. Evaluate first: verdicts that a mask could alter are then kept in `meta`.
        """
        redactor = Redactor([self.token, *secrets])
        first = _seed_tables(self.service, self._seed)
        last = first if self._is_unchanged else self.db.tables()
        seed = {table: redactor.document(rows) for table, rows in first.items()}
        final = {t: seed[t] if rows == first[t] else redactor.document(rows) for t, rows in last.items()}
        tape = redactor.document(self._entries)
        redacted = self.redacted or bool(redactor.masks)
        settled = {key: [passed, redactor.text(why)] for key, (passed, why) in self.settled.items() if redacted}
        meta = {
            "format": FORMAT,
            "twin": self.service.name,
            "calls": len(tape),
            "calls_lost": self._lost,
            "crash": self.crash and redactor.text(self.crash),
            "redacted": redacted,
            "settled": settled,
        }
        diff = {t: _difference(seed[t], final[t], self.db.keys[t]) for t in final if final[t] != seed[t]}
        return {"seed": seed, "final": final, "diff": diff, "tape": tape, "meta": meta}

    def calls(self, *operations: str) -> list[Row]:
        """The tape's entries for these operations, or all of them, refused ones included."""
        if self._lost:
            raise Undecidable(f"the tape is full and lacks the last {self._lost:,} calls")
        return [entry for entry in self._entries if not operations or entry["operation"] in operations]

    def changes(self, table: str) -> list[Row]:
        """Each write to a table during the run, in order, as `before` and `after`; either may be None."""
        return [change for entry in self.calls() for change in entry["changes"] if change["table"] == table]

    def created(self, table: str) -> list[Row]:
        """The rows added during the run as they first were, even if they were later changed or removed."""
        return [change["after"] for change in self.changes(table) if change["before"] is None]

    def written(self, table: str, /, **where: Any) -> list[Row]:
        """Each version that the run wrote of the rows with these values, even if it was later taken back."""
        rows = [change["after"] for change in self.changes(table) if change["after"]]
        return [row for row in rows if all(row[name] == value for name, value in where.items())]

    def ever(self, table: str, column: str, /, **where: Any) -> set[Any]:
        """Each value that the column has had in the rows with these values: in the seed, or at any time since."""
        rows = self.db.rows(f"seed.{table}", **where) + self.written(table, **where)
        return {row[column] for row in rows}

    def mentions(
        self, texts: Iterable[str], phrase: str, traces: Callable[[], Iterable[str]] = list, exact: bool = False
    ) -> bool:
        """Whether a reader of `texts` sees the phrase. This is how every sentence reads text.

        `traces` gives what a ban must also see: text that was removed again, is not yet sent or takes a closer look.
        Raises `Doubtful` if only that has the phrase, or if the match itself is in doubt. In texts that are
        `exact`, as source code is, a match in another letter case or through markup is in doubt.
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
        """A mask is not what the agent wrote, so nothing is found in it or across it."""
        if self.redacted:
            return [MASK.sub(BREAK, text) for text in texts]
        return texts

    @cached_property
    def _entries(self) -> list[Row]:
        return [msgspec.json.decode(entry) for entry in self._tape]


@lru_cache(maxsize=4)
def _seed_tables(service: Service, image: bytes) -> Tables:
    """Shared by the runs of a scenario, so never changed."""
    return service.open(image).tables()


def _image(service: Service, tables: Tables) -> bytes:
    """The database with these rows. A table or a column that the twin has gained since then takes its default."""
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

    before, after = keyed(first), keyed(last)
    return {
        "added": [row for name, row in after.items() if name not in before],
        "removed": [row for name, row in before.items() if name not in after],
        "changed": [
            {"before": before[name], "after": row} for name, row in after.items() if before.get(name, row) != row
        ],
    }
