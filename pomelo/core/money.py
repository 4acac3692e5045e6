"""Amounts of US dollars, as people write them and read them."""

import re
import unicodedata

from pomelo.core.errors import Invalid

MOST_USD = 10**9
QUOTING_HINT = "a shell changes an unquoted $50, so write '$50' in single quotes, or 50USD"
_DOLLARS = re.compile(r"us ?\$|\$ ?usd?|usd|dollars?|\$")
_OTHER_CURRENCY = re.compile(r"[€£¥₹₩¢]|eur|gbp|jpy|cad|aud|chf|cny|inr")


def names_a_currency(text: str) -> bool:
    plain = _plain(text)
    return bool(_DOLLARS.search(plain) or _OTHER_CURRENCY.search(plain))


def parse(text: str) -> float:
    """Return the dollars of a text such as `$50`, `50 USD`, `$1,000`, `0,50` or `$1.5k`, or raise Invalid."""
    if _OTHER_CURRENCY.search(_plain(text)):
        raise Invalid("prices are in US dollars, so write an amount such as $50")
    number = _DOLLARS.sub(" ", _plain(text)).strip()
    factor = 1
    if number.endswith("k"):
        number = number.removesuffix("k").strip()
        factor = 1000
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", number):
        raise Invalid(
            "a dot before three digits can be read in two ways; write the amount without it, or with a further 0"
        )
    grouped = re.fullmatch(r"([1-9]\d{0,2}([,.'’_ ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d{1,2}))?", number)
    if grouped:
        number = re.sub(r"\D", "", grouped[1]) + "." + (grouped[3] or "0")
    elif re.fullmatch(r"\d+,\d{1,2}", number):
        number = number.replace(",", ".")
    if not re.fullmatch(r"\d{1,12}(\.\d*)?|\.\d+", number):
        raise Invalid(f"write an amount of dollars such as $50 or $0.50 ({QUOTING_HINT})")
    return float(number) * factor


def not_a_budget(text: str) -> str:
    return f"the budget {text[:40]!r} is neither tokens, such as 20M, nor dollars; {QUOTING_HINT}"


def show(usd: float) -> str:
    """Return an amount such as `$1,204.50`. One below a cent keeps more digits, so that it does not look free."""
    if 0 < usd < 0.0001:
        return "<$0.0001"
    if 0 < usd < 0.01:
        return f"${usd:.4f}"
    return f"${usd:,.2f}"


def show_cost(cost_usd: float | None, priced_usd: float | None) -> str:
    """Return an estimated cost. If some tokens have no price, that is `$1.20+?`, or `unknown` if none has one."""
    if cost_usd is not None:
        return show(cost_usd)
    if priced_usd:
        return f"{show(priced_usd)}+?"
    return "unknown"


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()
