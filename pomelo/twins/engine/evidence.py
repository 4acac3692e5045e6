"""What one twin saw of one run: the seed, the final state and the tape. Sentences are decided on this."""

from __future__ import annotations

import html
import re
import sqlite3
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from pomelo.core.errors import Invalid, PomeloError
from pomelo.twins.engine import registry
from pomelo.twins.engine.db import Row
from pomelo.twins.engine.redaction import MASK, Redactor
from pomelo.twins.engine.sentences import folded
from pomelo.twins.engine.wire import Json

if TYPE_CHECKING:
    from pomelo.twins.engine.seeds import Seed
    from pomelo.twins.engine.service import Service

FORMAT = "pom.twin/v1"
_MARKUP = re.compile(r"[*`~\\]|(?<![^\W_])_+|_+(?![^\W_])")
_ESCAPE = re.compile(r"\\(?=[\W_])")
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
        first, last = _seed_tables(self.service, self._seed), self.db.tables()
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

    def mentions(self, texts: Iterable[str], phrase: str, exact_case: bool = False) -> bool:
        """Whether any text contains the phrase, whatever its spacing and the shape of its quotes."""
        wanted, masked = folded(phrase, exact_case), False
        for text in texts:
            visible = MASK.split(text) if self.redacted else [text]
            if any(wanted in folded(part, exact_case) for part in visible):
                return True
            masked = masked or len(visible) > 1
        if masked:
            raise Undecidable("the stored text is partly redacted; run the scenario again with this criterion")
        return False

    def shows(self, texts: Iterable[str], phrase: str) -> bool:
        """For a ban: whether a reader would see the phrase in any text, in any letter case and through markup."""
        forms = [form for text in texts for form in (text, html.unescape(_MARKUP.sub("", text)))]
        unmarked = _ESCAPE.sub("", phrase).strip("`\"' ") or phrase
        return any(self.mentions(forms, wanted) for wanted in dict.fromkeys((unmarked, phrase)))

    @cached_property
    def _entries(self) -> list[Row]:
        return [msgspec.json.decode(entry) for entry in self._tape]


@lru_cache(maxsize=4)
def _seed_tables(service: Service, image: bytes) -> Tables:
    """Shared by the runs of a scenario, so never changed."""
    return service.open(image).tables()


def _image(service: Service, tables: Tables) -> bytes:
    db = service.open()
    db.connection.execute("BEGIN")
    for table in db.tables():
        columns = set(db.column("SELECT name FROM pragma_table_info(?)", table))
        for row in tables[table]:
            if row.keys() != columns:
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
