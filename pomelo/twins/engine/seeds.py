"""Turns a user's seed into a database image, once, from which every run's twin is copied."""

import sqlite3
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from pydantic import ValidationError

from pomelo.core.errors import Invalid
from pomelo.twins.engine import faults, registry
from pomelo.twins.engine.seed_model import SeedError, squash
from pomelo.twins.engine.service import Service

HOUR = 3600
_FAULT_KEYS = {squash(name) for name in faults.FaultsSeed.model_fields}


@dataclass(frozen=True, eq=False)
class Seed:
    """A valid seed.

    It does not pickle: send the plain data to another process and load it there.
    """

    service: Service
    image: bytes
    faults: list[faults.Fault]

    @property
    def twin(self) -> str:
        return self.service.name


def load_seed(twin: str, data: Any = None, source: str = "") -> Seed:
    """Validate one twin's flat seed, or its default for None. `_meta` is dropped.

    A seed with nothing but faults adds them to the default. Recent seeds are cached by content, so
    calling this for every run is cheap. Raise `Invalid` with `source` and the field's path.
    """
    service = registry.service(twin)
    where = f"{service.name} seed"
    if source:
        where = f"{source}: {where}"
    if data is not None and not isinstance(data, dict):
        raise Invalid(f"{where}: must be a JSON object, not {type(data).__name__}")
    try:
        # What a seed leaves undated happened an hour or two ago, so that "today's messages" finds
        # it.
        return _build(service, msgspec.json.encode(data), (time.time() // HOUR - 1) * HOUR)
    except ValidationError as error:
        raise Invalid(f"{where}: {_explained(error)}") from None
    except sqlite3.IntegrityError as error:
        raise Invalid(f"{where}: something is listed twice ({error})") from None
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise Invalid(f"{where}: {error.object[:80]!a} holds {half!a}, which is half a character; remove it") from None
    except (SeedError, TypeError, OverflowError) as error:
        raise Invalid(f"{where}: {error}") from None


@lru_cache(maxsize=32)
def _build(service: Service, text: bytes, now: float) -> Seed:
    given = msgspec.json.decode(text)
    data = {key: value for key, value in (given or {}).items() if key not in ("_meta", "$schema")}
    rules = {key: data.pop(key) for key in list(data) if squash(key) in _FAULT_KEYS}
    if given is None or (rules and not data):
        data = service.default_seed
    db = service.open()
    db.connection.execute("BEGIN")
    service.plant(db, service.seed_model.model_validate(data), now)
    db.connection.execute("COMMIT")
    resolved = []
    if rules:
        resolved = faults.resolve(faults.FaultsSeed.model_validate(rules), service.api)
    return Seed(service, db.connection.serialize(), resolved)


def _explained(error: ValidationError) -> str:
    problems = []
    for item in error.errors()[:5]:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in item["loc"])
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "model_type":
            message = "must be an object"
        if path:
            message = f"{path.lstrip('.')}: {message}"
        problems.append(message)
    more = error.error_count() - len(problems)
    if more:
        problems.append(f"and {more} more")
    return "; ".join(problems)
