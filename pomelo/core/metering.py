"""Counting tokens by all that decides their price, without knowing any price.

A token's price depends on its model, its kind, the speed that was asked for, and the size of its own request. Those
are recorded as the agent works, so the sums can be priced at any later time, and priced again.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pomelo.core.wire import Metered, Turn, Usage

UNKNOWN_MODEL = "unknown"
LONGEST_MODEL_NAME = 200
# The sizes of a request's input above which some model of the price list costs more.
CONTEXT_TIERS = (100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000)
_NOT_IN_A_NAME = re.compile(r"[^!-~]")


class Line(NamedTuple):
    """Tokens that all have one price."""

    model: str
    kind: str  # a field of Usage, or `cache_write_1h`, which `cache_write` then leaves out
    context_over: int  # the highest of CONTEXT_TIERS that their requests' input exceeded, or 0
    fast: bool
    tokens: int


def of_request(model: str | None, tokens: Mapping[str, int], fast: bool = False) -> Metered:
    """Return the tokens of one request to a model. `tokens` are its counts by the kinds of a Line."""
    context = sum(tokens.values()) - tokens.get("output_tokens", 0)
    context_over = max((tier for tier in CONTEXT_TIERS if context > tier), default=0)
    name = _NOT_IN_A_NAME.sub("?", (model or UNKNOWN_MODEL)[:LONGEST_MODEL_NAME])
    return {_key(name, kind, context_over, fast): count for kind, count in tokens.items() if count}


def total(parts: Iterable[Metered]) -> Metered:
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part)
    return {key: count for key, count in counts.items() if count}


def since(earlier: Metered, now: Metered) -> Metered:
    """Return what has to be added to `earlier` to get `now`."""
    return total([now, {key: -count for key, count in earlier.items()}])


def lines(metered: Metered) -> Iterator[Line]:
    for key, count in metered.items():
        model, kind, context_over, speed = key.split(" ")
        yield Line(model, kind, int(context_over), speed == "fast", count)


def by_model(metered: Metered) -> dict[str, Metered]:
    found: dict[str, Metered] = {}
    for key, line in zip(metered, lines(metered), strict=True):
        found.setdefault(line.model, {})[key] = line.tokens
    return found


def usage_of(metered: Metered) -> Usage:
    counts: Counter[str] = Counter()
    for line in lines(metered):
        counts[line.kind.removesuffix("_1h")] += line.tokens
    return Usage(**counts)


def add_to(turn: Turn, metered: Metered) -> None:
    """Count tokens that a running turn has spent."""
    if metered:
        turn.usage += usage_of(metered)
        turn.metered = total([turn.metered, metered])


def covering(usage: Usage, metered: Metered) -> Metered:
    """Return `metered` with those tokens of `usage` that it lacks. Their model is unknown."""
    known = usage_of(metered)
    missing = {}
    for kind, count in usage:
        if count > getattr(known, kind):
            missing[_key(UNKNOWN_MODEL, kind, 0, False)] = count - getattr(known, kind)
    return total([metered, missing])


def _key(model: str, kind: str, context_over: int, fast: bool) -> str:
    speed = "fast" if fast else "standard"
    return f"{model} {kind} {context_over} {speed}"
