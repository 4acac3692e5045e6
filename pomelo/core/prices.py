"""What a token costs: by the project's own prices, or else by the list that comes with `genai-prices`.

That list is the one in the installed package, and is never fetched. It is slow to import, so only a process that
prices something does.
"""

import re
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from pomelo.core import money
from pomelo.core.errors import Invalid
from pomelo.core.metering import UNKNOWN_MODEL, Line
from pomelo.core.wire import Model

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice


def _amount(value: Any) -> Any:
    """Turn an amount as people write it into a number. It fails in pydantic's way, which names the field."""
    if not isinstance(value, str | bool):
        return value
    try:
        return money.parse(str(value))
    except Invalid as error:
        raise PydanticCustomError("dollars", "{why}", {"why": error.message}) from None


Dollars = Annotated[float, Field(ge=0, le=money.MOST_USD), BeforeValidator(_amount)]
# For each kind of token, the list's prices that can apply to it. The first that the model has does.
_LISTED_AS = {
    "input_tokens": ("input_mtok",),
    "output_tokens": ("output_mtok",),
    "cache_read": ("cache_read_mtok", "input_mtok"),
    "cache_write": ("cache_write_mtok", "input_mtok"),
    "cache_write_1h": ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
}
_CONTEXT_SUFFIX = re.compile(r"\[\d+[km]\]$")
_VENDOR_PREFIX = re.compile(r"^.*(/|anthropic\.)")
_VERSION_SUFFIX = re.compile(r"(@\w+|-v\d+(:\d+)?)$")
_DATE_SUFFIX = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d)$")


class Price(Model):
    """One model's entry under `prices` in pom.yml, in US dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid")

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("expected dollars for a million tokens, such as {input: 3, output: 15}")
        return {re.sub(r"[- ]", "_", str(key).strip().lower()): value for key, value in data.items()}

    def rate(self, kind: str) -> float:
        """Return the price of that kind of token. One that is not stated has its usual share of the input's."""
        stated, share_of_input = {
            "input_tokens": (self.input, 1),
            "output_tokens": (self.output, 1),
            "cache_read": (self.cache_read, 0.1),
            "cache_write": (self.cache_write, 1.25),
            "cache_write_1h": (self.cache_write_1h, 2),
        }[kind]
        if stated is None:
            return self.input * share_of_input
        return stated


Prices = dict[str, Price]  # by a model's name


def rate(line: Line, own: Prices, day: date) -> float | None:
    """Return the dollars that a million such tokens cost on that day, or None if they have no price."""
    price = _own_price(line.model, own)
    if price:
        return price.rate(line.kind)
    if line.model == UNKNOWN_MODEL:
        return None
    return _listed_rate(line.model, line.kind, line.context_over, line.fast, day)


def has_price(model: str, own: Prices, day: date) -> bool:
    return rate(Line(model, "input_tokens", 0, False, 1), own, day) is not None


def additions(stated: Prices, own: Prices, day: date) -> Prices:
    """Return those of the stated prices whose models have none yet, in `own` or in the list."""
    return {model: price for model, price in stated.items() if not has_price(model, own, day)}


def _own_price(model: str, own: Prices) -> Price | None:
    by_name = {name.strip().lower(): price for name, price in own.items()}
    for name in _names(model):
        if name in by_name:
            return by_name[name]
    return None


def _names(model: str) -> list[str]:
    """Return a model's name, and then ever more general ones, down to one such as `claude-sonnet-4-5`."""
    names = [model.strip().lower()]
    for part in (_CONTEXT_SUFFIX, _VENDOR_PREFIX, _VERSION_SUFFIX, _DATE_SUFFIX):
        names.append(part.sub("", names[-1]))
    return list(dict.fromkeys(names))


@lru_cache(maxsize=4096)
def _listed_rate(model: str, kind: str, context_over: int, fast: bool, day: date) -> float | None:
    from genai_prices.types import TieredPrices

    listed = _listed_prices(model, fast, day)
    if listed is None:
        return None
    for field in _LISTED_AS[kind]:
        price = getattr(listed, field)
        if isinstance(price, TieredPrices):
            reached = [tier.price for tier in price.tiers if tier.start <= context_over]
            return float(reached[-1] if reached else price.base)
        if price is not None:
            return float(price)
    return None


def _listed_prices(model: str, fast: bool, day: date) -> "ModelPrice | None":
    import genai_prices

    for name in _names(model):
        if _CONTEXT_SUFFIX.search(name):
            continue
        try:
            found = genai_prices.calc_price(
                genai_prices.Usage(),
                name,
                provider_id=_provider(name),
                genai_request_timestamp=datetime.combine(day, time(12), UTC),
                price_context={"speed": "fast"} if fast else None,
            )
        except LookupError:
            continue
        return found.model_price
    return None


def _provider(name: str) -> str | None:
    """Return the cloud whose form the name has: Bedrock or Vertex. None leaves it to the model's maker."""
    if "anthropic." in name:
        return "aws"
    if "@" in name:
        return "google"
    return None
