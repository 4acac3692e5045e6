"""Estimating what metered tokens cost."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime

from pomelo.core import metering, prices, wire
from pomelo.core.prices import Prices

DIGITS = 8  # of an amount of dollars; the cheapest token still counts


@dataclass(frozen=True)
class Estimate:
    by_model: dict[str, wire.ModelUsage]
    priced_usd: float  # of the models that have a price
    unpriced_tokens: int

    @property
    def unpriced_models(self) -> list[str]:
        return [model for model, usage in self.by_model.items() if usage.cost_usd is None]

    def write_to(self, priced: wire.Priced) -> None:
        """Set the fields of a turn, ticket or batch. It has a `cost_usd` only if every token has a price."""
        if self.unpriced_tokens:
            priced.cost_usd = None
            priced.priced_usd = self.priced_usd
            priced.unpriced_tokens = self.unpriced_tokens
        else:
            priced.cost_usd = self.priced_usd
            priced.priced_usd = None
            priced.unpriced_tokens = None


def estimate(metered: wire.Metered, own: Prices, day: date, unmetered_tokens: int = 0) -> Estimate:
    """Price tokens as on that day. `unmetered_tokens` are further ones, of which nothing is known."""
    by_model = {}
    priced_usd = 0.0
    unpriced_tokens = unmetered_tokens
    for model, spent in sorted(metering.by_model(metered).items()):
        cost_usd = _cost_of(spent, own, day)
        by_model[model] = wire.ModelUsage(**metering.usage_of(spent).model_dump(), cost_usd=cost_usd)
        if cost_usd is None:
            unpriced_tokens += sum(spent.values())
        else:
            priced_usd += cost_usd
    return Estimate(by_model, round(priced_usd, DIGITS), unpriced_tokens)


def price_turn(turn: wire.Turn, own: Prices) -> None:
    """Make a stored turn the one that a reply shows, with its cost in place of its metered tokens."""
    started = datetime.fromisoformat(turn.started_at) if turn.started_at else datetime.now(UTC)
    found = estimate(metering.covering(turn.usage, turn.metered), own, started.date())
    found.write_to(turn)
    turn.usage_by_model = found.by_model
    turn.metered = {}


def how_to_price(model: str) -> str:
    """Say which line of pom.yml gives a model its price."""
    key = model
    if not re.fullmatch(r"[A-Za-z][\w./-]*", model):
        key = json.dumps(model)
    return (
        f"under `prices:` in pom.yml, add the line `{key}: {{input: N, output: N}}`, "
        "with the dollars that a million tokens cost"
    )


def _cost_of(metered: wire.Metered, own: Prices, day: date) -> float | None:
    cost_usd = 0.0
    for line in metering.lines(metered):
        rate = prices.rate(line, own, day)
        if rate is None:
            return None
        cost_usd += rate * line.tokens / 1_000_000
    return round(cost_usd, DIGITS)
